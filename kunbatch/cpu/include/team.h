// The CPU: a team is one thread.
#pragma once
#include "base.h"
#include "entry.h"

#define TABLE const

FN double square_root(double x) { return __builtin_sqrt(x); }
FN double absolute(double x) { return __builtin_fabs(x); }

FN void barrier() {}
template <class Body> FN void each(int count, Body body) { for (int i = 0; i < count; i++) body(i); }

// For each place up to `count`, how many before it hold. Gives the total.
template <class Holds> FN int count_before(int count, int* before, Holds holds) {
  int total = 0;
  for (int i = 0; i < count; i++) before[i] = total, total += holds(i);
  return before[count] = total;
}

FN Entry* sorting_room(int, Entry* array) { return array; }

// Unsigned numbers in the order of the values.
FN unsigned long long ordered_bits(scalar x) {
  constexpr int BITS = 8 * sizeof x;
  unsigned long long bits = 0;
  __builtin_memcpy(&bits, &x, sizeof x);
  return bits ^ (-(bits >> (BITS - 1)) | 1ULL << (BITS - 1));
}

FN void insertion_sort(Entry* entries, int count) {
  for (int i = 1; i < count; i++) {
    const Entry moving = entries[i];
    int to = i;
    for (; to > 0 && moving.value < entries[to - 1].value; to--) entries[to] = entries[to - 1];
    entries[to] = moving;
  }
}

// By bytes, from the lowest. A value has an even number of them, so the entries end where they began.
FN void radix_sort(Entry* from, Entry* to, int count) {
  int places[sizeof(scalar)][256] = {};
  for (int i = 0; i < count; i++) {
    const auto bits = ordered_bits(from[i].value);
    for (unsigned byte = 0; byte < sizeof(scalar); byte++) places[byte][bits >> 8 * byte & 255]++;
  }
  for (unsigned byte = 0; byte < sizeof(scalar); byte++) {
    for (int digit = 0, total = 0; digit < 256; digit++)
      total += places[byte][digit], places[byte][digit] = total - places[byte][digit];
    for (int i = 0; i < count; i++) to[places[byte][ordered_bits(from[i].value) >> 8 * byte & 255]++] = from[i];
    Entry* const filled = to;
    to = from, from = filled;
  }
}

// A stable sort of each group. `firsts` gives each place's group by where it starts, and is null for one group.
FN const Entry* sort_groups(Entry* entries, Entry* spare, int count, const int* firsts) {
  constexpr int LONGEST_INSERTION = 48;
  for (int end = count, first; end > 0; end = first) {
    first = firsts ? firsts[end - 1] : 0;
    if (end - first > LONGEST_INSERTION) radix_sort(entries + first, spare, end - first);
    else insertion_sort(entries + first, end - first);
  }
  return entries;
}

#define TEAM_KERNEL(work)                                                                                 \
  extern "C" void kernel(const Chunk* shared, int team) {                                                 \
    const Chunk chunk = *shared;                                                                          \
    do_jobs(chunk, team, [&](int item, int task, Scratch scratch) { work(chunk, item, task, scratch); }); \
  }
