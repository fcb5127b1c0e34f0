// Finds the members of a cross-section, and moves values between the order of bars and the order of members.
#pragma once
#include "groups.h"
#include "row.h"

// Returns the number of SIMD registers, or of GPU threads, that take this many values.
FN int steps_for(int count) { return (count + WIDTH - 1) / WIDTH; }

// Loads WIDTH values of an array of this size, from index step * WIDTH. Any lanes past its end are 0.
FN real load_step(const scalar* values, int size, int step) {
  const int first = step * WIDTH;
  if (WIDTH == 1 || size - first >= WIDTH) return load_first(values + first, WIDTH);
  scalar last[WIDTH] = {};
  for (int i = first; i < size; i++) last[i - first] = values[i];
  return load_first(last, WIDTH);
}

// Sets each bar's flag to 0 if it has a value in every series, and otherwise to NaN. Returns whether all are 0.
FN bool flag_complete_bars(const Arguments& arguments, Column first, scalar* flags) {
  const int size = arguments.row.size;
  real all = 0;
  // Only infinity and NaN times 0 are NaN, and a NaN stays in any sum.
  const auto add = [&](Column series, auto earlier) {
    if (!series.is_stored) return;
    distribute(steps_for(size), [&](int step) { return load_step(series.values, size, step); }, [&](int step, real x) {
      const real flag = x * real(0) + earlier(step);
      store(flags + step * WIDTH, flag);
      all = all + flag;
    });
  };

  scalar of_constants = first.constant * 0;
  for (int i = 1; i < arguments.series_count; i++) of_constants += arguments.series[i].constant * 0;
  if (!first.is_stored) {
    all = of_constants;
    each(steps_for(size), [&](int step) { store(flags + step * WIDTH, all); });
  }
  add(first, [&](int) { return real(of_constants); });
  for (int i = 1; i < arguments.series_count; i++)
    add(arguments.series[i], [&](int step) { return load_first(flags + step * WIDTH, WIDTH); });
  return !thread_block_any(any(!present(all)));
}

// What is known about FAN consecutive places in the order of the groups (see row.h).
struct alignas(8) Places {
  // The low half has a bit for each bar that is not a member, and the high half for each bar that starts a group.
  unsigned bits;
  // The number of bars before these places that are not members.
  int earlier_gaps;

  // Returns the number of members before a place, which must be one of these.
  FN int members_before(unsigned place) const {
    return place - earlier_gaps - count_bits(bits & ((1u << place % FAN) - 1));
  }
};

// The members of one time, in groups.
struct Members : Groups {
  int bars;
  // Whether the members are all the bars, in their own order. If not, `member_of` has each bar's member, or `bars`.
  bool are_the_bars;
  const int* member_of;
  // The place at which each bar's group starts, and at which each group starts.
  const scalar* starts;
  const int* group_starts = nullptr;
  // The memory that is left for the operator.
  Arena arena;

  // It keeps `member_of`, `group_starts` and the three arrays of Groups.
  static constexpr int ARRAYS = 5;

  // `first` takes the place of the first series. With `keeps_shared_free`, no array that it keeps is in shared memory.
  FN Members(const Arguments& arguments, Column first, Scratch scratch, bool keeps_shared_free = false)
      : Groups(arguments.row.size), bars(arguments.row.size), starts(arguments.start.values), arena{scratch} {
    // These are accessed only in order, or seldom, so they leave the shared memory to others.
    int *const numbers = arena.scratch.take<int>(), *const found_starts = arena.scratch.take<int>();
    int* const found_firsts = arena.scratch.take<int>();
    Arena temporary = arena;
    if (keeps_shared_free) arena.shared_left = 0;

    scalar* const flags = temporary.take<scalar>(bars);
    const bool is_complete = flag_complete_bars(arguments, first, flags);
    if (arguments.is_grouped()) {
      number_by_group(arguments.place.values, flags, temporary, numbers, found_starts, found_firsts);
      divide_into_runs(found_firsts);
    } else if (!is_complete) {
      size = largest = number_where(bars, temporary.take<int>(bars), numbers, [&](int bar) { return flags[bar] == 0; });
      runs = runs_in(size);
    }
    are_the_bars = is_complete && !arguments.is_grouped();
    member_of = numbers;
  }

  // Returns an array for the members' values, which also has a spare place at index `bars`.
  FN Values allocate() { return Values(arena, bars + 1); }

  // Returns a series' values in the order of members.
  FN Values load(Column series) {
    const Values values = allocate();
    load_into(values, series);
    return values;
  }
  FN void load_into(Values values, Column series) const {
    // Adding 0 turns -0 into 0.
    if (!series.is_stored) {
      each(size, [&](int member) { values.at(member) = series.constant + 0; });
    } else if (!are_the_bars) {
      struct Bar { scalar value; int member; };
      each(bars, [&](int bar) { return Bar{series.values[bar], member_of[bar]}; }, [&](int, Bar own) {
        // The CPU spares itself the test, and puts the other bars' values in the spare place.
        if (IS_ONE_THREAD || own.member < bars) values.at(own.member) = own.value + 0;
      });
    } else {
      each(steps_for(bars), [&](int step) { return load_step(series.values, bars, step); },
           [&](int step, real x) { values.store(step * WIDTH, wide(x + real(0)), WIDTH); });
    }
  }

  // Writes a term for each member, and a missing value for every other bar. It overwrites `spare`.
  template <class Term> FN void write(Result out, Values spare, Term term) const {
    assign(spare, [&](int m, int group) {
      return term(m, group) + wide(members(group) < out.min_count ? NOT_A_NUMBER : 0);
    });
    copy_out(spare, out.values);
  }
  FN void write(Result out, Values values) const {
    if (out.min_count > 1) write(out, values, [&](int m, int) { return values[m]; });
    else copy_out(values, out.values);
  }

  // Writes compute(group) for each bar that has a group, even if the bar is not a member.
  template <class Compute> FN void write_groups(Result out, Compute compute) const {
    // Each group's result is stored at the place at which the group starts.
    scalar* const results = Arena(arena).take<scalar>(is_grouped ? bars : 1);
    each(count, [&](int group) {
      results[is_grouped ? group_starts[group] : 0] =
          members(group) < out.min_count ? scalar(NOT_A_NUMBER) : or_missing(scalar(compute(group)));
    });
    if (is_grouped) {
      return each(bars, [&](int bar) { return starts[bar]; }, [&](int bar, scalar start) {
        out.values[bar] = start >= 0 ? results[int(start)] : scalar(NOT_A_NUMBER);
      });
    }
    const scalar result = results[0];
    each(bars, [&](int bar) { out.values[bar] = result; });
  }

 private:
  FN void copy_out(Values from, scalar* to) const {
    if (!are_the_bars) {
      each(1, [&](int) { from.at(bars) = NOT_A_NUMBER; });
      return each(bars, [&](int bar) { return member_of[bar]; },
                  [&](int bar, int member) { to[bar] = or_missing(scalar(from.at(member))); });
    }
    for (int bar = bars / WIDTH * WIDTH; bar < bars; bar++) to[bar] = or_missing(scalar(from.at(bar)));
    each(bars / WIDTH, [&](int step) { return from[step * WIDTH]; },
         [&](int step, wide x) { store(to + step * WIDTH, or_missing(real(x))); });
  }

  // Fills `numbers` with each bar's member, and the other two arrays with each group's start and first member.
  FN void number_by_group(const scalar* places, const scalar* flags, Arena temporary, int* numbers, int* found_starts,
                          int* found_firsts) {
    const int parts = runs_in(bars);
    Places* const table = temporary.take<Places>(parts);
    const int grouped = mark_places(places, flags, table);

    // One scan counts both the bars that are not members, in the low half of each word, and the groups.
    long long* const before = temporary.take<long long>(parts);
    each(parts, [&](int part) {
      before[part] = (long long)count_bits(table[part].bits >> FAN) << 32 | count_bits(table[part].bits & 0xffff);
    });
    const long long total = exclusive_scan(parts, before);
    size = grouped - int(total);
    count = int(total >> 32);
    distribute(1, [&](int) { found_firsts[count] = size; });
    each(parts, [&](int part) {
      table[part].earlier_gaps = int(before[part]);
      int group = int(before[part] >> 32);
      for (unsigned left = table[part].bits >> FAN; left; left &= left - 1, group++) {
        found_starts[group] = part * FAN + lowest_bit(left);
        found_firsts[group] = table[part].members_before(found_starts[group]);
      }
    });

    each(bars, [&](int bar) { return places[bar]; }, [&](int bar, scalar own) {
      const unsigned place = own >= 0 ? int(own) : 0;
      const Places around = table[place / FAN];
      const bool is_member = (own >= 0) & !(around.bits >> place % FAN & 1);
      numbers[bar] = is_member ? around.members_before(place) : bars;
    });
    group_starts = found_starts;
  }

  // Sets the bits of the table, and returns the number of bars that have a group.
  FN int mark_places(const scalar* places, const scalar* flags, Places* table) const {
    each(runs_in(bars), [&](int part) { table[part].bits = 0; });
    struct Position { real start, place; };
    real last = -1;
    // Lanes past the end are NaN, so they have no group.
    const auto fetch = [&](int step) {
      const int first = step * WIDTH;
      return Position{load_first(starts + first, WIDTH == 1 ? 1 : bars - first),
                      load_first(places + first, WIDTH == 1 ? 1 : bars - first)};
    };
    distribute(steps_for(bars), fetch, [&](int step, Position own) {
      last = larger(own.place, last);
      // Most bars are members and do not start a group, and need no bit.
      const mask is_gap = present(own.place) & !present(load_first(flags + step * WIDTH, WIDTH));
      const mask is_start = own.place == own.start;
      if (!any(is_gap | is_start)) return;
      const auto own_places = lanes_of_real(own.place);
      const unsigned gaps = mask_bits(is_gap), group_firsts = mask_bits(is_start);
      for (unsigned left = gaps | group_firsts; left; left &= left - 1) {
        const int lane = lowest_bit(left);
        const unsigned place = int(own_places.of[lane]), marks = (gaps >> lane & 1) | (group_firsts >> lane & 1) << FAN;
        set_bits(&table[place / FAN].bits, marks << place % FAN);
      }
    });
    int grouped = 0;
    const auto lasts = lanes_of_real(last);
    for (int lane = 0; lane < WIDTH; lane++) grouped = lasts.of[lane] >= grouped ? int(lasts.of[lane]) + 1 : grouped;
    return int(~thread_block_min(~Key(grouped)));
  }

  FN void divide_into_runs(int* found_firsts) {
    int* const own_firsts = arena.has_shared<int>(count + 1) ? arena.take<int>(count + 1) : found_firsts;
    int* const own_first_runs = arena.take<int>(count + 1);
    int most = 0;
    distribute(count + 1, [&](int group) {
      const int own = group < count ? found_firsts[group + 1] - found_firsts[group] : 0;
      if (own_firsts != found_firsts) own_firsts[group] = found_firsts[group];
      own_first_runs[group] = runs_in(own);
      most = own > most ? own : most;
    });
    largest = int(~thread_block_min(~Key(most)));
    runs = exclusive_scan(count + 1, own_first_runs);

    int* const own_run_groups = arena.take<int>(runs);
    each_team(count, runs_in(largest), [&](const Team& team, int group) {
      for (int run = own_first_runs[group] + team.index; run < own_first_runs[group + 1]; run += team.size)
        own_run_groups[run] = group;
    });
    is_grouped = true;
    firsts = own_firsts;
    first_runs = own_first_runs;
    run_groups = own_run_groups;
  }
};

COLD Members outlined_members(Arguments arguments, Column first, Scratch scratch, bool keeps_shared_free = false) {
  return Members(arguments, first, scratch, keeps_shared_free);
}
