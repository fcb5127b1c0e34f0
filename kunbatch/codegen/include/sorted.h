// Sorts the members of each group, for the operators that need each member's position.
#pragma once
#include "members.h"

// The members of one time, sorted by group and then by the first series. Equal values stay in symbol order.
struct Sorted {
  int size = 0, bars = 0;
  const Entry* entries = nullptr;
  // For each index, the indices at which its group starts and ends. Both are null if there is only one group.
  const int *firsts = nullptr, *ends = nullptr;

  // It takes the arrays of the members, the two above, and two to sort in.
  static_assert(Members::ARRAYS + 2 * ARRAYS_FOR<int> + 2 * ARRAYS_FOR<Entry> <= CROSS_SECTION_ARRAYS);

  COLD static Sorted of(Arguments arguments, Scratch arrays) {
    const Members members = outlined_members(arguments, arguments.series[0], arrays, true);
    Scratch scratch = members.arena.scratch;
    Sorted sorted{members.size, members.bars};
    if (members.is_grouped) {
      int *const firsts = scratch.take<int>(), *const ends = scratch.take<int>();
      each_team(members.count, members.largest, [&](const Team& team, int group) {
        const int first = members.first(group), end = members.first(group + 1);
        for (int m = first + team.index; m < end; m += team.size) {
          firsts[m] = first;
          ends[m] = end;
        }
      });
      sorted.firsts = firsts;
      sorted.ends = ends;
    }

    Entry* const entries = sort_buffer(members.size, scratch.take<Entry>());
    const Column x = arguments.series[0];
    each(members.bars, [&](int bar) {
      const int member = members.are_the_bars ? bar : members.member_of[bar];
      if (member < members.bars) entries[member] = {x[bar], bar};
    });
    sorted.entries = sort_groups(entries, scratch.take<Entry>(), members.size, sorted.firsts);
    return sorted;
  }

  // Return the start and the end of an index's group, and its number of members.
  FN int first(int index) const { return firsts ? firsts[index] : 0; }
  FN int end(int index) const { return firsts ? ends[index] : size; }
  FN int count(int index) const { return end(index) - first(index); }

  // Return the start and the end of the run of members that are equal to the one at this index.
  FN int tie_start(int index) const {
    const scalar x = entries[index].value;
    if (index == first(index) || entries[index - 1].value != x) return index;
    return first_where(first(index), index, [&](int i) { return entries[i].value == x; });
  }
  FN int tie_end(int index) const {
    const scalar x = entries[index].value;
    if (index + 1 == end(index) || entries[index + 1].value != x) return index + 1;
    return first_where(index, end(index), [&](int i) { return entries[i].value != x; });
  }

  // Returns twice the member's average rank in its group, counted from 1. Doubling makes it a whole number.
  FN long long twice_rank(int index) const {
    return (long long)tie_start(index) + tie_end(index) + 1 - 2LL * first(index);
  }

  // Writes compute(index) for each member, and a missing value for every other bar.
  template <class Compute> FN void write(Result out, Compute compute) const {
    if (size < bars) each(bars, [&](int bar) { out.values[bar] = scalar(NOT_A_NUMBER); });
    each(size, [&](int index) {
      out.values[entries[index].bar] = scalar(count(index) < out.min_count ? NOT_A_NUMBER : compute(index));
    });
  }
};
