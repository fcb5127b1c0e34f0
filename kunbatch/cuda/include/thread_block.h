// The GPU's loops, scans and sort for thread block kernels. A block's number of warps is a power of two.
//
// cpu/include/thread_block.h defines the same names.
#pragma once
#include "base.h"

FN unsigned bits_of(float x) { return __float_as_uint(x); }
FN unsigned long long bits_of(double x) { return __double_as_longlong(x); }
FN float from_bits(unsigned x) { return __uint_as_float(x); }
FN double from_bits(unsigned long long x) { return __longlong_as_double(x); }
FN int leading_zeros(unsigned x) { return __clz(x); }
FN int leading_zeros(unsigned long long x) { return __clzll(x); }
FN int count_bits(unsigned x) { return __popc(x); }
FN int lowest_bit(unsigned x) { return __ffs(x) - 1; }
// Returns a mask as an integer with a bit for each lane.
FN unsigned mask_bits(bool holds) { return holds; }
FN double square_root(double x) { return sqrt(x); }
FN double absolute(double x) { return fabs(x); }
FN double multiply_add(double a, double b, double c) { return fma(a, b, c); }

// Returns a / b, given the correctly rounded 1 / b. It is correctly rounded too, unless a step underflows or overflows
// (Brisebarre, Muller and Raina, 2004).
template <class T> FN T quotient(T a, T b, T inverse) { return fma(fma(-b, a * inverse, a), inverse, a * inverse); }

#include "thread_block_common.h"

constexpr bool IS_ONE_THREAD = false;
constexpr int WARP = 32;

// This is for a loop of up to about fifteen steps, which the compiler would otherwise unroll sixteen times.
#define UNROLL_FEW _Pragma("unroll 5")

FN void barrier() { __syncthreads(); }
// Calls body(i) for each i below `count`, divided among the block's threads. `each` also ends at a barrier.
template <class Body> FN void distribute(int count, Body body) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
}
// Calls body(i, fetch(i)). Each thread fetches several values at once, to hide the latency of memory.
//
// A warp takes whole parts of consecutive indices, so that their addresses differ by constants and need no bounds
// tests. The indices after the last whole part go to the last threads, as those are the most likely to be idle.
template <class Fetch, class Body> FN void distribute(int count, Fetch fetch, Body body) {
  using Fetched = decltype(fetch(0));
  constexpr int AT_ONCE = sizeof(Fetched) <= 8 ? 10 : 5, PART = AT_ONCE * WARP;
  const int in_parts = unsigned(count) / PART * PART, first = threadIdx.x / WARP * PART + threadIdx.x % WARP;
  int single = in_parts + (blockDim.x - 1 - threadIdx.x);
  Fetched early = single < count ? fetch(single) : Fetched{};
  ROLLED for (int start = first; start < in_parts; start += AT_ONCE * blockDim.x) {
    Fetched fetched[AT_ONCE];
    UNROLL for (int k = 0; k < AT_ONCE; k++) fetched[k] = fetch(start + k * WARP);
    UNROLL for (int k = 0; k < AT_ONCE; k++) body(start + k * WARP, fetched[k]);
  }
  ROLLED while (single < count) {
    body(single, early);
    single += blockDim.x;
    if (single < count) early = fetch(single);
  }
}
template <class... Steps> FN void each(int count, Steps... steps) {
  distribute(count, steps...);
  barrier();
}

// Only the last warp prefetches, as it is the most likely to be idle.
FN bool is_prefetching() { return threadIdx.x >= blockDim.x - WARP; }
// Starts to bring values into the cache.
FN void prefetch(const scalar* values, int count) {
  constexpr int PER_LINE = 128 / sizeof(scalar);
  ROLLED for (int i = threadIdx.x % WARP * PER_LINE; i < count; i += WARP * PER_LINE)
    asm volatile("prefetch.global.L2 [%0];" : : "l"(values + i));
}

// `count` must be a multiple of TILE.
FN void copy(const scalar* from, scalar* to, int count) {
  each(count / (16 / sizeof(scalar)),
       [&](int i) { reinterpret_cast<int4*>(to)[i] = reinterpret_cast<const int4*>(from)[i]; });
}

// Adds 1 to the counter, and returns its previous value.
template <class T> FN T increment(T* counter) { return atomicAdd(counter, T(1)); }
FN void set_bits(unsigned* word, unsigned bits) { atomicOr(word, bits); }
FN void store_max(Key* largest, Key key) { atomicMax(largest, key); }

// With more keys than this, twice_below costs more than another round of counting. A warp waits for its slowest thread.
constexpr int MAX_COMPARED = 48;

// Returns twice the number of keys below `own`, plus the number equal to it.
FN int twice_below(const Key* keys, int count, Key own) {
  // Few lists are longer than this. A loop would cost every thread of the warp as much as the longest.
  constexpr int USUAL = 4;
  int total = 0;
  UNROLL for (int i = 0; i < USUAL; i++) {
    const Key key = i < count ? keys[i] : ~Key(0);
    if (key < own) total++;
    if (key <= own) total++;
  }
  ROLLED for (int i = USUAL; i < count; i++) total += (keys[i] < own) + (keys[i] <= own);
  return total;
}

// Returns whether a condition holds in any thread. It is a barrier.
FN bool thread_block_any(bool holds) { return __syncthreads_or(holds); }

#include "team.h"

// Returns the smallest of the keys that the block's threads pass in.
FN Key thread_block_min(Key own) { return Team::whole_block().least(own); }
// Returns the sum of the numbers that the block's threads pass in.
FN long long thread_block_sum(long long own) { return Team::whole_block().total(own); }

// Sets before[i] to the number of indices below i at which `holds` is true, for i up to and including `count`. Returns
// the total. Each warp counts its own run of indices.
template <class Holds> FN int count_before(int count, int* before, Holds holds) {
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
  const int run = (count / blockDim.x + 1) * WARP, end = min((warp + 1) * run, count + 1);
  int* const warp_totals = warp_values<int>();
  int own = 0;
  for (int start = warp * run; start < end; start += WARP) {
    const unsigned votes = __ballot_sync(~0u, start + lane < count && holds(start + lane));
    if (start + lane < end) before[start + lane] = own + __popc(votes & ((1u << lane) - 1));
    own += __popc(votes);
  }
  if (lane == 0) warp_totals[warp] = own;
  barrier();
  int earlier = 0, total = 0;
  for (int other = 0; other < warps; other++) {
    earlier += other < warp ? warp_totals[other] : 0;
    total += warp_totals[other];
  }
  for (int i = warp * run + lane; i < end; i += WARP) before[i] += earlier;
  barrier();
  return total;
}

// Replaces each count by combine(the sum of the counts before it, the count), and returns the sum of all.
//
// Each thread adds up its own run. The run's length is odd, so that neighbouring threads start in different banks.
template <class T, class Combine> FN T exclusive_scan(int size, T* counts, Combine combine) {
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const int run = (size + blockDim.x - 1) >> (31 - __clz(blockDim.x)) | 1;
  const int start = threadIdx.x * run, end = min(start + run, size);
  const auto through_lane = [&](T sum) {
    UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
      const T other = __shfl_up_sync(~0u, sum, distance);
      if (lane >= distance) sum += other;
    }
    return sum;
  };
  T own = 0;
  UNROLL_FEW for (int i = start; i < end; i++) own += counts[i];
  const T through = through_lane(own);
  if (lane == WARP - 1) warp_values<T>()[warp] = through;
  barrier();
  const T of_warp = lane < blockDim.x / WARP ? warp_values<T>()[lane] : 0, through_warp = through_lane(of_warp);
  T earlier = through - own + __shfl_sync(~0u, through_warp - of_warp, warp);
  UNROLL_FEW for (int i = start; i < end; i++) {
    const T count = counts[i];
    counts[i] = combine(earlier, count);
    earlier += count;
  }
  barrier();
  return __shfl_sync(~0u, through_warp, WARP - 1);
}
template <class T> FN T exclusive_scan(int size, T* counts) {
  return exclusive_scan(size, counts, [](T before, T) { return before; });
}

// Numbers the indices below `count` at which `holds` is true, sets the others' numbers to `count`, and returns how many
// there are. It overwrites `spare`.
template <class Holds> FN int number_where(int count, int* spare, int* numbers, Holds holds) {
  each(count, [&](int i) { spare[i] = holds(i); });
  const int total = exclusive_scan(count, spare, [&](int before, int own) { return own ? before : count; });
  each(count, [&](int i) { numbers[i] = spare[i]; });
  return total;
}

// The GPU's fast memory is the dynamic shared memory that the launch requested.
extern __shared__ Entry shared_entries[];

FN char* fast_memory(char*) { return reinterpret_cast<char*>(shared_entries); }
FN int fast_bytes() {
  int bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

#include "merge_sort.h"

#define THREAD_BLOCK_KERNEL(work) \
  JOBS_KERNEL(__launch_bounds__(GPU_MAX_THREADS, 1), work(chunk, item, task, Scratch(chunk, blockIdx.x)))
