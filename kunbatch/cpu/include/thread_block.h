// The CPU's loops, scans and sort for thread block kernels. On the CPU, a thread block is a single thread.
//
// cuda/include/thread_block.h defines the same names.
#pragma once
#ifdef __AVX2__
#include <immintrin.h>
#endif
#include "base.h"

template <class Bits, class T> FN Bits bit_cast(T x) {
  Bits bits;
  __builtin_memcpy(&bits, &x, sizeof x);
  return bits;
}
FN unsigned bits_of(float x) { return bit_cast<unsigned>(x); }
FN unsigned long long bits_of(double x) { return bit_cast<unsigned long long>(x); }
FN float from_bits(unsigned x) { return bit_cast<float>(x); }
FN double from_bits(unsigned long long x) { return bit_cast<double>(x); }
FN int leading_zeros(unsigned x) { return __builtin_clz(x); }
FN int leading_zeros(unsigned long long x) { return __builtin_clzll(x); }
FN int count_bits(unsigned x) { return __builtin_popcount(x); }
FN int lowest_bit(unsigned x) { return __builtin_ctz(x); }
// Returns a mask as an integer with a bit for each lane.
template <class Mask> FN unsigned mask_bits(Mask holds) {
  if constexpr (sizeof(holds.bits) <= 2) {
    return holds.bits;
#ifdef __AVX2__
  } else if constexpr (sizeof(holds.bits) == 32) {
    return sizeof(scalar) == 4 ? _mm256_movemask_ps(__m256(holds.bits)) : _mm256_movemask_pd(__m256d(holds.bits));
#endif
  } else {
    unsigned bits = 0;
    for (unsigned lane = 0; lane < sizeof(holds.bits) / sizeof(scalar); lane++) bits |= (holds.bits[lane] & 1) << lane;
    return bits;
  }
}
FN double square_root(double x) { return __builtin_sqrt(x); }
FN double absolute(double x) { return __builtin_fabs(x); }
FN double multiply_add(double a, double b, double c) { return __builtin_fma(a, b, c); }

// Returns a / b. Only the GPU gains from knowing 1 / b.
template <class T> FN T quotient(T a, T b, T) { return a / b; }

#include "thread_block_common.h"

constexpr bool IS_ONE_THREAD = true;

#define UNROLL_FEW

FN void barrier() {}
// Calls body(i) for each i below `count`, divided among the block's threads. `each` also ends at a barrier.
template <class Body> FN void distribute(int count, Body body) { for (int i = 0; i < count; i++) body(i); }
template <class Fetch, class Body> FN void distribute(int count, Fetch fetch, Body body) {
  for (int i = 0; i < count; i++) body(i, fetch(i));
}
template <class... Steps> FN void each(int count, Steps... steps) { distribute(count, steps...); }

// The CPU's own prefetcher follows a row.
FN bool is_prefetching() { return false; }
FN void prefetch(const scalar*, int) {}

FN void copy(const scalar* from, scalar* to, int count) { __builtin_memcpy(to, from, count * sizeof(scalar)); }

// Adds 1 to the counter, and returns its previous value.
template <class T> FN T increment(T* counter) { return (*counter)++; }
FN void set_bits(unsigned* word, unsigned bits) { *word |= bits; }
FN void store_max(Key* largest, Key key) { *largest = key > *largest ? key : *largest; }

// With more keys than this, twice_below costs more than another round of counting.
constexpr int MAX_COMPARED = 512;

// Returns twice the number of keys below `own`, plus the number equal to it.
FN int twice_below(const Key* keys, int count, Key own) {
  int total = 0;
#ifdef __AVX512F__
  constexpr int AT_ONCE = 64 / sizeof(Key);
  for (int start = 0; start < count; start += AT_ONCE) {
    const unsigned valid = count - start < AT_ONCE ? (1u << (count - start)) - 1 : ~0u;
    const __m512i some = _mm512_loadu_si512(keys + start);
    const __m512i all = KEY_BITS == 32 ? _mm512_set1_epi32(own) : _mm512_set1_epi64(own);
    const unsigned below = KEY_BITS == 32 ? _mm512_cmplt_epu32_mask(some, all) : _mm512_cmplt_epu64_mask(some, all);
    const unsigned at_most = KEY_BITS == 32 ? _mm512_cmple_epu32_mask(some, all) : _mm512_cmple_epu64_mask(some, all);
    total += __builtin_popcount(below & valid) + __builtin_popcount(at_most & valid);
  }
#elif defined(__AVX2__)
  // AVX2 compares only signed numbers, which sort as the keys do once their top bits are flipped.
  constexpr int AT_ONCE = 32 / sizeof(Key);
  const auto repeated = [](Key key) { return KEY_BITS == 32 ? _mm256_set1_epi32(key) : _mm256_set1_epi64x(key); };
  const auto greater = [](__m256i a, __m256i b) -> unsigned {
    if constexpr (KEY_BITS == 32) return _mm256_movemask_ps(__m256(_mm256_cmpgt_epi32(a, b)));
    else return _mm256_movemask_pd(__m256d(_mm256_cmpgt_epi64(a, b)));
  };
  const __m256i top_bit = repeated(Key(1) << (KEY_BITS - 1)), all = repeated(own) ^ top_bit;
  int start = 0;
  do {
    const unsigned valid = (1u << (count - start < AT_ONCE ? count - start : AT_ONCE)) - 1;
    const __m256i some = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(keys + start)) ^ top_bit;
    total += __builtin_popcount(greater(all, some) & valid) + __builtin_popcount(~greater(some, all) & valid);
  } while ((start += AT_ONCE) < count);
#else
  // A fixed number of comparisons compiles to SIMD, and spares a mispredicted branch. Keys past the last are ignored.
  for (int start = 0; start < count; start += 8)
    for (int i = 0; i < 8; i++) total += ((keys[start + i] < own) + (keys[start + i] <= own)) & -(i < count - start);
#endif
  return total;
}

FN bool thread_block_any(bool holds) { return holds; }
FN Key thread_block_min(Key own) { return own; }
FN long long thread_block_sum(long long own) { return own; }

#include "team.h"

// Replaces each count by combine(the sum of the counts before it, the count), and returns the sum of all.
template <class T, class Combine> FN T exclusive_scan(int size, T* counts, Combine combine) {
  T total = 0;
  for (int i = 0; i < size; i++) {
    const T count = counts[i];
    counts[i] = combine(total, count);
    total += count;
  }
  return total;
}
template <class T> FN T exclusive_scan(int size, T* counts) {
  return exclusive_scan(size, counts, [](T before, T) { return before; });
}

// Numbers the indices below `count` at which `holds` is true, sets the others' numbers to `count`, and returns how many
// there are.
template <class Holds> FN int number_where(int count, int*, int* numbers, Holds holds) {
  int total = 0;
  for (int i = 0; i < count; i++) {
    const int is_counted = holds(i);
    numbers[i] = total + ((count - total) & (is_counted - 1));
    total += is_counted;
  }
  return total;
}

// Sets before[i] to the number of indices below i at which `holds` is true, for i up to and including `count`. Returns
// the total.
template <class Holds> FN int count_before(int count, int* before, Holds holds) {
  int total = 0;
  for (int i = 0; i < count; i++) {
    before[i] = total;
    total += holds(i);
  }
  return before[count] = total;
}

// The CPU's fast memory is simply as much of the work arrays as stays in a core's cache.
FN char* fast_memory(char* array) { return array; }
FN int fast_bytes() { return 1 << 20; }
FN Entry* sort_buffer(int, Entry* array) { return array; }

FN void insertion_sort(Entry* entries, int count) {
  for (int i = 1; i < count; i++) {
    const Entry moving = entries[i];
    int to = i;
    for (; to > 0 && moving.value < entries[to - 1].value; to--) entries[to] = entries[to - 1];
    entries[to] = moving;
  }
}

// Sorts by one byte at a time, from the lowest. A value has an even number of bytes, so the result ends up in `from`.
FN void radix_sort(Entry* from, Entry* to, int count) {
  int indices[sizeof(scalar)][256] = {};
  for (int i = 0; i < count; i++) {
    const Key bits = key_of(from[i].value);
    for (unsigned byte = 0; byte < sizeof(scalar); byte++) indices[byte][bits >> 8 * byte & 255]++;
  }
  for (unsigned byte = 0; byte < sizeof(scalar); byte++) {
    for (int digit = 0, total = 0; digit < 256; digit++) {
      total += indices[byte][digit];
      indices[byte][digit] = total - indices[byte][digit];
    }
    for (int i = 0; i < count; i++) to[indices[byte][key_of(from[i].value) >> 8 * byte & 255]++] = from[i];
    Entry* const filled = to;
    to = from;
    from = filled;
  }
}

// Sorts each group stably, and returns the sorted entries. For each index, `firsts` holds the index at which its group
// starts. It is null if there is only one group.
FN const Entry* sort_groups(Entry* entries, Entry* spare, int count, const int* firsts) {
  constexpr int MAX_INSERTION_SORT = 48;
  for (int end = count, first; end > 0; end = first) {
    first = firsts ? firsts[end - 1] : 0;
    if (end - first > MAX_INSERTION_SORT) radix_sort(entries + first, spare, end - first);
    else insertion_sort(entries + first, end - first);
  }
  return entries;
}

#define THREAD_BLOCK_KERNEL(work) JOBS_KERNEL(, work(chunk, item, task, Scratch(chunk, thread_block)))
