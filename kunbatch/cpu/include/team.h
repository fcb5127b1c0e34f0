// The CPU: a team is one thread.
#pragma once
#ifdef __AVX512F__
#include <immintrin.h>
#endif
#include "base.h"

template <class Bits, class T> FN Bits copied(T x) {
  Bits bits;
  __builtin_memcpy(&bits, &x, sizeof x);
  return bits;
}
FN unsigned bits_of(float x) { return copied<unsigned>(x); }
FN unsigned long long bits_of(double x) { return copied<unsigned long long>(x); }
FN int leading_zeros(unsigned x) { return __builtin_clz(x); }
FN int leading_zeros(unsigned long long x) { return __builtin_clzll(x); }
FN double square_root(double x) { return __builtin_sqrt(x); }
FN double absolute(double x) { return __builtin_fabs(x); }
FN double multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }

#include "entry.h"

FN void barrier() {}
template <class Body> FN void share_out(int count, Body body) { for (int i = 0; i < count; i++) body(i); }
template <class Fetch, class Body> FN void share_out(int count, Fetch fetch, Body body) {
  for (int i = 0; i < count; i++) body(i, fetch(i));
}
template <class Body> FN void each(int count, Body body) { share_out(count, body); }

FN void copy(const scalar* from, scalar* to, int count) { __builtin_memcpy(to, from, count * sizeof(scalar)); }

// Gives the count before.
FN int count_one(int* counter) { return (*counter)++; }
FN void raise_to(Key* most, Key key) { *most = key > *most ? key : *most; }

// Beyond so many keys, twice_below costs more than counting again.
constexpr int MOST_COMPARED = 512;

// Those below `own` count twice, and its equals once. Up to 16 larger keys follow, so whole vectors can be read.
FN int twice_below(const Key* keys, int count, Key own) {
  int total = 0;
#ifdef __AVX512F__
  constexpr int AT_ONCE = 64 / sizeof(Key);
  for (int start = 0; start < count; start += AT_ONCE) {
    const __m512i some = _mm512_loadu_si512(keys + start);
    const __m512i all = KEY_BITS == 32 ? _mm512_set1_epi32(own) : _mm512_set1_epi64(own);
    const unsigned below = KEY_BITS == 32 ? _mm512_cmplt_epu32_mask(some, all) : _mm512_cmplt_epu64_mask(some, all);
    const unsigned at_most = KEY_BITS == 32 ? _mm512_cmple_epu32_mask(some, all) : _mm512_cmple_epu64_mask(some, all);
    total += __builtin_popcount(below) + __builtin_popcount(at_most);
  }
#else
  for (int start = 0; start < count; start += 8)
    for (int i = 0; i < 8; i++) total += (keys[start + i] < own) + (keys[start + i] <= own);
#endif
  return total;
}

FN Key least_of_team(Key own) { return own; }

// Replaces each count by the total of those before it. Gives the total of all.
FN int add_up_before(int size, int* counts) {
  int total = 0;
  for (int i = 0; i < size; i++) total += counts[i], counts[i] = total - counts[i];
  return total;
}

// For each place up to `count`, how many before it hold. Gives the total.
template <class Holds> FN int count_before(int count, int* before, Holds holds) {
  int total = 0;
  for (int i = 0; i < count; i++) before[i] = total, total += holds(i);
  return before[count] = total;
}

// As much of the team's arrays as stays in a core's cache.
FN char* fast_room(char* array) { return array; }
FN int fast_bytes() { return 1 << 20; }
FN Entry* sorting_room(int, Entry* array) { return array; }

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
    const Key bits = key_of(from[i].value);
    for (unsigned byte = 0; byte < sizeof(scalar); byte++) places[byte][bits >> 8 * byte & 255]++;
  }
  for (unsigned byte = 0; byte < sizeof(scalar); byte++) {
    for (int digit = 0, total = 0; digit < 256; digit++)
      total += places[byte][digit], places[byte][digit] = total - places[byte][digit];
    for (int i = 0; i < count; i++) to[places[byte][key_of(from[i].value) >> 8 * byte & 255]++] = from[i];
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

#define TEAM_KERNEL(work) JOBS_KERNEL(, work(chunk, item, task, Scratch(chunk, team)))
