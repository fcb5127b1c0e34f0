// Arranges the bars of one time by group, and computes sums over each group.
//
// All threads of a thread block run this code together. `each` divides a loop among them and ends at a barrier, and
// every thread repeats the code outside it. No result depends on the number of threads.
#pragma once
#include "thread_block.h"

FN bool present(double x) { return x == x; }

// A series at one time, indexed by bar. It is either stored values or a constant.
struct Column {
  const scalar* values = nullptr;
  scalar constant = 0;
  FN explicit Column(const scalar* values) : values(values) {}
  FN explicit Column(scalar constant) : constant(constant) {}
  FN double operator[](int bar) const { return or_missing(values ? values[bar] : constant); }
};

// A series at one time, indexed by member. If `bars` is null, the series is already in member order.
struct Values {
  Column series;
  const int* bars = nullptr;
  FN double operator[](int member) const { return series[bars ? bars[member] : member]; }
};

// The column that a cross-sectional operator writes to.
struct Result {
  scalar* values;
  // A group with fewer members than this gets missing values.
  int min_count;
};

// The bars of one time, which are `size` consecutive values of each column, starting at `first`.
struct Row {
  const Chunk* chunk;
  int time, first, size;
  FN Row(const Chunk& chunk, int time)
      : chunk(&chunk), time(time), first(chunk.row_starts[time]), size(chunk.row_starts[time + 1] - first) {}
  FN scalar* start_of(int column) const { return chunk->columns + column * chunk->column_stride + first; }
  FN Column column(int number) const { return Column(start_of(number)); }
  FN Result result(int number, int min_count) const { return {start_of(number), min_count}; }
};

// A list of bars, ordered by group and then by symbol. For an index in the list, `bars` holds the bar and `firsts`
// holds the index at which its group starts. At that start, `ends` holds the index at which the group ends. If the
// arrays are null, the bars are in their original order and form one group.
struct Groups {
  int size;
  const int *bars = nullptr, *firsts = nullptr, *ends = nullptr;

  FN int bar(int index) const { return bars ? bars[index] : index; }
  FN int first(int index) const { return firsts ? firsts[index] : 0; }
  FN int end(int index) const { return firsts ? ends[firsts[index]] : size; }
  FN int count(int index) const { return end(index) - first(index); }

  // Folds term(index) over each group, and returns an array with each group's result at the group's first index. The
  // reduction tree is laid out from that index, so other groups have no effect on the rounding.
  template <class Term, class Fold> FN const double* reduce(double* partial, Term term, Fold fold) const {
    each_run(FAN, [&](int start, int stop) {
      double total = term(start);
      for (int index = start + 1; index < stop; index++) total = fold(total, term(index));
      partial[start] = total;
    });
    for (long long stride = FAN; stride < size; stride *= FAN)
      each_run(stride * FAN, [&](int start, int stop) {
        double total = partial[start];
        for (long long index = start + stride; index < stop; index += stride) total = fold(total, partial[index]);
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
  // The number of children of each node of the reduction tree.
  static constexpr int FAN = 16;

  // Divides each group into runs of `span` indices, a power of two, and calls run(start, stop) for each. A thread takes
  // the runs that start within its FAN indices.
  template <class Run> FN void each_run(long long span, Run run) const {
    each((size + FAN - 1) / FAN, [&](int part) {
      const int from = part * FAN;
      const auto within_group = [&](int index, long long wanted) {
        return wanted < end(index) ? int(wanted) : end(index);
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

// One cross-section and its members. A member is a bar that has a group, and a value in every one of the series.
struct CrossSection {
  Row row;
  Scratch scratch;
  const Column* series;
  int series_count;
  // `keyed` lists all bars that have a group. For each index of `keyed`, `before` counts the members before it.
  Groups keyed, members;
  int* before;
  const Entry* sorted = nullptr;

  // It takes `before`, three arrays each for `keyed` and `members`, and two to sort in.
  static_assert(7 * ARRAYS_FOR<int> + 2 * ARRAYS_FOR<Entry> <= CROSS_SECTION_ARRAYS);

  COLD CrossSection(Row row, Scratch arrays, const Column* series, int series_count, Column start, Column index)
      : row(row), scratch(arrays), series(series), series_count(series_count), keyed{row.size} {
    before = scratch.take<int>();
    if (start.values) arrange(start, index);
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

  // Sorts each group's members by the first series. Equal values stay in symbol order.
  COLD void sort() {
    const Groups groups = members;
    const Column x = series[0];
    Entry* entries = sort_buffer(groups.size, scratch.take<Entry>());
    Entry* const spare = scratch.take<Entry>();
    each(groups.size, [&](int m) { entries[m] = {scalar(x[groups.bar(m)]), groups.bar(m)}; });
    sorted = sort_groups(entries, spare, groups.size, groups.firsts);
  }

  FN int bar(int member) const { return sorted ? sorted[member].bar : members.bar(member); }
  FN double value(int member) const { return series[0][members.bar(member)]; }
  // Returns a series for repeated reading. A group's bars lie far apart, so this copies them into `array` in member
  // order.
  FN Values contiguous(int which, double* array) const {
    if (!members.firsts || !series[which].values) return {series[which], members.bars};
    const scalar* const from = series[which].values;
    scalar* const to = reinterpret_cast<scalar*>(array);
    const int* const bars = members.bars;
    distribute(members.size, [&](int m) { return from[bars[m]]; }, [&](int m, scalar x) { to[m] = x; });
    barrier();
    return {Column(to)};
  }
  FN double* array() { return scratch.take<double>(); }

  // Return the start and the end of the run of sorted members that are equal to member m.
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

  // Writes compute(member) for each member, and a missing value for every other bar.
  template <class Compute> FN void write_members(Result out, Compute compute) const {
    if (members.size < row.size) blank(out);
    each(members.size, [&](int m) {
      out.values[bar(m)] = members.count(m) < out.min_count ? scalar(NOT_A_NUMBER) : or_missing(scalar(compute(m)));
    });
  }

  // Writes compute(the group's first member, its member count) for each bar that has a group, even if the bar is not a
  // member.
  template <class Compute> FN void write_groups(Result out, Compute compute) const {
    if (keyed.size < row.size) blank(out);
    each(keyed.size, [&](int p) {
      const int first = before[keyed.first(p)], count = before[keyed.end(p)] - first;
      out.values[keyed.bar(p)] =
          count < out.min_count ? scalar(NOT_A_NUMBER) : or_missing(scalar(compute(first, count)));
    });
  }

 private:
  FN void blank(Result out) const { each(row.size, [&](int bar) { out.values[bar] = scalar(NOT_A_NUMBER); }); }

  // Fills `keyed` without sorting. An earlier kernel has sorted the grouping, and has stored for each bar its index in
  // that order and the index at which its group starts.
  FN void arrange(Column start, Column index) {
    int *const bars = scratch.take<int>(), *const firsts = scratch.take<int>(), *const ends = scratch.take<int>();
    const int size = count_before(row.size, before, [&](int bar) { return present(index[bar]); });
    each(row.size, [&](int bar) {
      if (present(index[bar])) {
        bars[int(index[bar])] = bar;
        firsts[int(index[bar])] = int(start[bar]);
      }
    });
    each(size, [&](int p) {
      if (p + 1 == size || firsts[p + 1] != firsts[p]) ends[firsts[p]] = p + 1;
    });
    keyed = {size, bars, firsts, ends};
  }
};
