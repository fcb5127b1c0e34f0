// The GPU: a team is a block, of any whole number of warps.
#pragma once
#include "base.h"

FN unsigned bits_of(float x) { return __float_as_uint(x); }
FN unsigned long long bits_of(double x) { return __double_as_longlong(x); }
FN int leading_zeros(unsigned x) { return __clz(x); }
FN int leading_zeros(unsigned long long x) { return __clzll(x); }
FN double square_root(double x) { return sqrt(x); }
FN double absolute(double x) { return fabs(x); }
FN double multiply_add(double a, double b, double c) { return fma(a, b, c); }

#include "entry.h"

// cuda/engine.py launches no larger blocks.
constexpr int LARGEST_TEAM = 1024, WARP = 32;

FN void barrier() { __syncthreads(); }
template <class Body> FN void share_out(int count, Body body) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
}
// Each thread fetches several at once, as global memory is far.
template <class Fetch, class Body> FN void share_out(int count, Fetch fetch, Body body) {
  constexpr int AT_ONCE = 8;
  ROLLED for (int start = threadIdx.x; start < count; start += AT_ONCE * blockDim.x) {
    decltype(fetch(0)) fetched[AT_ONCE];
    UNROLL for (int k = 0, i = start; k < AT_ONCE; k++, i += blockDim.x) fetched[k] = fetch(i < count ? i : start);
    UNROLL for (int k = 0, i = start; k < AT_ONCE; k++, i += blockDim.x) if (i < count) body(i, fetched[k]);
  }
}
template <class Body> FN void each(int count, Body body) {
  share_out(count, body);
  barrier();
}

// A multiple of TILE values.
FN void copy(const scalar* from, scalar* to, int count) {
  each(count / (16 / sizeof(scalar)),
       [&](int i) { reinterpret_cast<int4*>(to)[i] = reinterpret_cast<const int4*>(from)[i]; });
}

// Gives the count before.
FN int count_one(int* counter) { return atomicAdd(counter, 1); }
FN void raise_to(Key* most, Key key) { atomicMax(most, key); }

// Beyond so many keys, twice_below costs more than counting again. A warp waits for its longest.
constexpr int MOST_COMPARED = 48;

// Those below `own` count twice, and its equals once.
FN int twice_below(const Key* keys, int count, Key own) {
  int total = 0;
  ROLLED for (int i = 0; i < count; i++) total += (keys[i] < own) + (keys[i] <= own);
  return total;
}

__shared__ Key warp_keys[LARGEST_TEAM / WARP];

FN Key least_of_team(Key own) {
  UNROLL for (int apart = WARP / 2; apart; apart /= 2) own = min(own, __shfl_xor_sync(~0u, own, apart));
  if (threadIdx.x % WARP == 0) warp_keys[threadIdx.x / WARP] = own;
  barrier();
  for (int warp = 0; warp < blockDim.x / WARP; warp++) own = min(own, warp_keys[warp]);
  barrier();
  return own;
}

__shared__ int warp_totals[LARGEST_TEAM / WARP];

// For each place up to `count`, how many before it hold. Gives the total. Each warp counts a run of its own.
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
  for (int other = 0; other < warps; other++)
    earlier += other < warp ? warp_totals[other] : 0, total += warp_totals[other];
  for (int i = warp * run + lane; i < end; i += WARP) before[i] += earlier;
  barrier();
  return total;
}

// Replaces each count by the total of those before it. Gives the total of all. Each thread adds a run of its own, of an
// odd length so that neighbours start in different banks.
FN int add_up_before(int size, int* counts) {
  const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const int run = (size + blockDim.x - 1) / blockDim.x | 1, start = threadIdx.x * run, end = min(start + run, size);
  int own = 0;
  for (int i = start; i < end; i++) own += counts[i];
  int through = own;
  UNROLL for (int apart = 1; apart < WARP; apart *= 2) {
    const int other = __shfl_up_sync(~0u, through, apart);
    if (lane >= apart) through += other;
  }
  if (lane == WARP - 1) warp_totals[warp] = through;
  barrier();
  int earlier = through - own, total = 0;
  for (int other = 0; other < blockDim.x / WARP; other++)
    earlier += other < warp ? warp_totals[other] : 0, total += warp_totals[other];
  for (int i = start; i < end; i++) earlier += counts[i], counts[i] = earlier - counts[i];
  barrier();
  return total;
}

// The shared memory that the launch gave.
extern __shared__ Entry shared_entries[];

FN char* fast_room(char*) { return reinterpret_cast<char*>(shared_entries); }
FN int fast_bytes() {
  int bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return bytes;
}

#include "merge.h"

#define TEAM_KERNEL(work) \
  JOBS_KERNEL(__launch_bounds__(LARGEST_TEAM, 1), work(chunk, item, task, Scratch(chunk, blockIdx.x)))
