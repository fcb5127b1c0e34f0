// The GPU's loops, scans and sort for thread block kernels. A block may be any whole number of warps.
//
// cpu/include/thread_block.h defines the same names.
#pragma once
#include "base.h"

FN unsigned bits_of(float x) { return __float_as_uint(x); }
FN unsigned long long bits_of(double x) { return __double_as_longlong(x); }
FN int leading_zeros(unsigned x) { return __clz(x); }
FN int leading_zeros(unsigned long long x) { return __clzll(x); }
FN double square_root(double x) { return sqrt(x); }
FN double absolute(double x) { return fabs(x); }
FN double multiply_add(double a, double b, double c) { return fma(a, b, c); }

#include "thread_block_common.h"

constexpr int WARP = 32;

FN void barrier() { __syncthreads(); }
// Calls body(i) for each i below `count`, divided among the block's threads. `each` also ends at a barrier.
template <class Body> FN void distribute(int count, Body body) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
}
// Calls body(i, fetch(i)). Each thread fetches several values at once, to hide the latency of global memory.
template <class Fetch, class Body> FN void distribute(int count, Fetch fetch, Body body) {
  constexpr int AT_ONCE = 8;
  ROLLED for (int start = threadIdx.x; start < count; start += AT_ONCE * blockDim.x) {
    decltype(fetch(0)) fetched[AT_ONCE];
    UNROLL for (int k = 0, i = start; k < AT_ONCE; k++, i += blockDim.x) fetched[k] = fetch(i < count ? i : start);
    UNROLL for (int k = 0, i = start; k < AT_ONCE; k++, i += blockDim.x) if (i < count) body(i, fetched[k]);
  }
}
template <class Body> FN void each(int count, Body body) {
  distribute(count, body);
  barrier();
}

// `count` must be a multiple of TILE.
FN void copy(const scalar* from, scalar* to, int count) {
  each(count / (16 / sizeof(scalar)),
       [&](int i) { reinterpret_cast<int4*>(to)[i] = reinterpret_cast<const int4*>(from)[i]; });
}

// Adds 1 to the counter, and returns its previous value.
FN int increment(int* counter) { return atomicAdd(counter, 1); }
FN void store_max(Key* largest, Key key) { atomicMax(largest, key); }

// With more keys than this, twice_below costs more than another round of counting. A warp waits for its slowest thread.
constexpr int MAX_COMPARED = 48;

// Returns twice the number of keys below `own`, plus the number equal to it.
FN int twice_below(const Key* keys, int count, Key own) {
  int total = 0;
  ROLLED for (int i = 0; i < count; i++) total += (keys[i] < own) + (keys[i] <= own);
  return total;
}

__shared__ Key warp_keys[GPU_MAX_THREADS / WARP];

// Returns the smallest of the keys that the block's threads pass in.
FN Key thread_block_min(Key own) {
  UNROLL for (int distance = WARP / 2; distance; distance /= 2) own = min(own, __shfl_xor_sync(~0u, own, distance));
  if (threadIdx.x % WARP == 0) warp_keys[threadIdx.x / WARP] = own;
  barrier();
  for (int warp = 0; warp < blockDim.x / WARP; warp++) own = min(own, warp_keys[warp]);
  barrier();
  return own;
}

__shared__ int warp_totals[GPU_MAX_THREADS / WARP];

// Sets before[i] to the number of indices below i at which `holds` is true, for i up to and including `count`. Returns
// the total. Each warp counts its own run of indices.
template <class Holds> FN int count_before(int count, int* before, Holds holds) {
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP, warps = blockDim.x / WARP;
  const int run = (count / blockDim.x + 1) * WARP, end = min((warp + 1) * run, count + 1);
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

// Replaces each count by the sum of the counts before it, and returns the sum of all. Each thread adds up its own run.
// The run's length is odd, so that neighbouring threads start in different memory banks.
FN int exclusive_scan(int size, int* counts) {
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const int run = (size + blockDim.x - 1) / blockDim.x | 1, start = threadIdx.x * run, end = min(start + run, size);
  int own = 0;
  for (int i = start; i < end; i++) own += counts[i];
  int through = own;
  UNROLL for (int distance = 1; distance < WARP; distance *= 2) {
    const int other = __shfl_up_sync(~0u, through, distance);
    if (lane >= distance) through += other;
  }
  if (lane == WARP - 1) warp_totals[warp] = through;
  barrier();
  int earlier = through - own, total = 0;
  for (int other = 0; other < blockDim.x / WARP; other++) {
    earlier += other < warp ? warp_totals[other] : 0;
    total += warp_totals[other];
  }
  for (int i = start; i < end; i++) {
    earlier += counts[i];
    counts[i] = earlier - counts[i];
  }
  barrier();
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
