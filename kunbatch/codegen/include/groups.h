// One time's bars, arranged by group, and sums over each group.
//
// A team of threads runs this code together. Whatever is not inside `each` is done by all of them alike, and `each`
// ends at a barrier. Nothing here depends on the size of the team, so neither does any bit of a result.
#pragma once
#include "team.h"

FN bool present(double x) { return x == x; }

// A series by bar.
struct Column {
  const scalar* values = nullptr;
  scalar constant = 0;
  FN explicit Column(const scalar* values) : values(values) {}
  FN explicit Column(scalar constant) : constant(constant) {}
  FN double operator[](int bar) const { return or_missing(values ? values[bar] : constant); }
};

// A series by member. With no `bars`, it is in their order.
struct Values {
  Column series;
  const int* bars = nullptr;
  FN double operator[](int member) const { return series[bars ? bars[member] : member]; }
};

struct Result {
  scalar* values;
  // The members that a group needs to have one.
  int needed;
};

struct Row {
  const Chunk* chunk;
  int time, first, size;
  FN Row(const Chunk& chunk, int time)
      : chunk(&chunk), time(time), first(chunk.row_starts[time]), size(chunk.row_starts[time + 1] - first) {}
  FN scalar* start_of(int column) const { return chunk->columns + column * chunk->column_stride + first; }
  FN Column column(int number) const { return Column(start_of(number)); }
  FN Result result(int number, int needed) const { return {start_of(number), needed}; }
};

// Bars in places, by group and within it by symbol. With no arrays, each bar is in its own place and all are one group.
struct Groups {
  int size;
  const int *bars = nullptr, *firsts = nullptr, *ends = nullptr;

  FN int bar(int place) const { return bars ? bars[place] : place; }
  FN int first(int place) const { return firsts ? firsts[place] : 0; }
  FN int end(int place) const { return firsts ? ends[firsts[place]] : size; }
  FN int count(int place) const { return end(place) - first(place); }

  // Leaves each group's figure at its first place. The tree is counted from there, so other groups have no effect.
  template <class Term, class Fold> FN const double* reduce(double* partial, Term term, Fold fold) const {
    each_run(FAN, [&](int start, int stop) {
      double total = term(start);
      for (int place = start + 1; place < stop; place++) total = fold(total, term(place));
      partial[start] = total;
    });
    for (long long stride = FAN; stride < size; stride *= FAN)
      each_run(stride * FAN, [&](int start, int stop) {
        double total = partial[start];
        for (long long place = start + stride; place < stop; place += stride) total = fold(total, partial[place]);
        partial[start] = total;
      });
    return partial;
  }
  template <class Term> FN const double* sum(double* partial, Term term) const {
    return reduce(partial, term, [](double a, double b) { return a + b; });
  }
  template <class Term> FN const double* least(double* partial, Term term) const {
    return reduce(partial, term, [](double a, double b) { return b < a ? b : a; });
  }

 private:
  static constexpr int FAN = 16;

  // Cuts each group into runs of `span` places, a power of two. A thread takes those that start in its FAN places.
  template <class Run> FN void each_run(long long span, Run run) const {
    each((size + FAN - 1) / FAN, [&](int slot) {
      const int from = slot * FAN;
      const auto within_group = [&](int place, long long wanted) {
        return wanted < end(place) ? int(wanted) : end(place);
      };
      int start = within_group(from, first(from) + ((from - first(from) + span - 1) & -span));
      while (start < from + FAN && start < size) {
        const int stop = within_group(start, start + span);
        run(start, stop);
        start = stop;
      }
    });
  }
};

// A cross-section's members: the bars that have a group, and a value of each of its series.
struct Section {
  Row row;
  Scratch scratch;
  const Column* series;
  int series_count;
  // Those with a group; and for each of their places, the members before it.
  Groups keyed, members;
  int* before;
  const Entry* sorted = nullptr;

  COLD Section(Row row, Scratch arrays, const Column* series, int series_count, Column start, Column place)
      : row(row), scratch(arrays), series(series), series_count(series_count), keyed{row.size} {
    before = scratch.take<int>();
    if (start.values) arrange(start, place);
    const Groups all = keyed;
    int* const counts = before;
    members.size = count_before(all.size, counts, [&](int p) {
      bool complete = true;
      for (int i = 0; i < series_count; i++) complete &= present(series[i][all.bar(p)]);
      return complete;
    });
    if (members.size == all.size) {
      members = all;
      return;
    }
    int *const bars = scratch.take<int>(), *const firsts = scratch.take<int>(), *const ends = scratch.take<int>();
    each(all.size, [&](int p) {
      const int member = counts[p];
      if (counts[p + 1] == member) return;
      bars[member] = all.bar(p);
      if (!all.firsts) return;
      firsts[member] = counts[all.first(p)];
      if (firsts[member] == member) ends[member] = counts[all.end(p)];
    });
    members = {members.size, bars, all.firsts ? firsts : nullptr, ends};
  }

  // Orders each group's members by their first series. Equal ones stay in symbol order.
  COLD void sort() {
    const Groups groups = members;
    const Column x = series[0];
    Entry* entries = sorting_room(groups.size, scratch.take<Entry>());
    Entry* const spare = scratch.take<Entry>();
    each(groups.size, [&](int m) { entries[m] = {scalar(x[groups.bar(m)]), groups.bar(m)}; });
    sorted = sort_groups(entries, spare, groups.size, groups.firsts);
  }

  FN int bar(int member) const { return sorted ? sorted[member].bar : members.bar(member); }
  FN double value(int member) const { return series[0][members.bar(member)]; }
  // For a series that is read again and again. A group's bars lie far apart, so they are copied together once.
  FN Values lined_up(int which, double* array) const {
    if (!members.firsts || !series[which].values) return {series[which], members.bars};
    const scalar* const from = series[which].values;
    scalar* const to = reinterpret_cast<scalar*>(array);
    const int* const bars = members.bars;
    share_out(members.size, [&](int m) { return from[bars[m]]; }, [&](int m, scalar x) { to[m] = x; });
    barrier();
    return {Column(to)};
  }
  FN double* array() { return scratch.take<double>(); }

  // The run of sorted members that equal this one.
  FN int tie_start(int m) const {
    const scalar x = sorted[m].value;
    const int first = members.first(m);
    return m == first || sorted[m - 1].value != x ? m
                                                  : first_where(first, m, [&](int i) { return sorted[i].value == x; });
  }
  FN int tie_end(int m) const {
    const scalar x = sorted[m].value;
    const int end = members.end(m);
    return m + 1 == end || sorted[m + 1].value != x ? m + 1
                                                    : first_where(m, end, [&](int i) { return sorted[i].value != x; });
  }

  // Each member gets figure(member).
  template <class Figure> FN void give_members(Result out, Figure figure) const {
    if (members.size < row.size) blank(out);
    each(members.size, [&](int m) {
      out.values[bar(m)] = members.count(m) < out.needed ? scalar(NOT_A_NUMBER) : or_missing(scalar(figure(m)));
    });
  }

  // Each bar with a group gets figure(the group's first member, its count), whether or not it is a member itself.
  template <class Figure> FN void give_groups(Result out, Figure figure) const {
    if (keyed.size < row.size) blank(out);
    each(keyed.size, [&](int p) {
      const int first = before[keyed.first(p)], count = before[keyed.end(p)] - first;
      out.values[keyed.bar(p)] = count < out.needed ? scalar(NOT_A_NUMBER) : or_missing(scalar(figure(first, count)));
    });
  }

 private:
  FN void blank(Result out) const { each(row.size, [&](int bar) { out.values[bar] = scalar(NOT_A_NUMBER); }); }

  // A grouping was sorted when it was made, and each bar knows its place.
  FN void arrange(Column start, Column place) {
    int *const bars = scratch.take<int>(), *const firsts = scratch.take<int>(), *const ends = scratch.take<int>();
    const int size = count_before(row.size, before, [&](int bar) { return present(place[bar]); });
    each(row.size, [&](int bar) {
      if (present(place[bar])) bars[int(place[bar])] = bar, firsts[int(place[bar])] = int(start[bar]);
    });
    each(size, [&](int p) {
      if (p + 1 == size || firsts[p + 1] != firsts[p]) ends[firsts[p]] = p + 1;
    });
    keyed = {size, bars, firsts, ends};
  }
};
