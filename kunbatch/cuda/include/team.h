// The GPU: a team is a block, of any whole number of warps.
#pragma once
#include "base.h"
#include "entry.h"

#define TABLE __device__ const

// cuda/engine.py launches no larger blocks.
constexpr int LARGEST_TEAM = 512, WARP = 32;

FN double square_root(double x) { return sqrt(x); }
FN double absolute(double x) { return fabs(x); }

FN void barrier() { __syncthreads(); }
template <class Body> FN void each(int count, Body body) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
  barrier();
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

// Both buffers of a sort are in shared memory if they fit what the launch gave, and otherwise in the team's arrays.
extern __shared__ Entry shared_entries[];

FN Entry* sorting_room(int count, Entry* array) {
  unsigned bytes;
  asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
  return 2LL * count * sizeof(Entry) <= bytes ? shared_entries : array;
}

// A merge sort in which each thread finds its own stretch of a merge by a search along the merge path. Entries never
// leave their group's places, so their group is that of their place, and the whole row is sorted as one.
FN const Entry* merge_sort(Entry* from, Entry* to, int count, const int* firsts) {
  // Odd, so that neighbouring threads start in different banks.
  constexpr int STRETCH = 11;
  const int stretches = (count + STRETCH - 1) / STRETCH;
  const auto overtakes = [&](int later, scalar x, int earlier, scalar y) {
    return x < y && (!firsts || firsts[later] <= earlier);
  };

  each(stretches, [&](int stretch) {
    const int start = stretch * STRETCH;
    Entry own[STRETCH];
    bool joined[STRETCH];
    UNROLL for (int i = 0; i < STRETCH; i++) {
      own[i] = start + i < count ? from[start + i] : Entry{};
      joined[i] = start + i < count && (!firsts || firsts[start + i] < start + i);
    }
    UNROLL for (int round = 0; round < STRETCH; round++)
      UNROLL for (int i = round % 2 + 1; i < STRETCH; i += 2)
        if (joined[i] && own[i].value < own[i - 1].value) {
          const Entry lower = own[i];
          own[i] = own[i - 1], own[i - 1] = lower;
        }
    UNROLL for (int i = 0; i < STRETCH; i++) if (start + i < count) from[start + i] = own[i];
  });

  for (int width = 1; width < stretches; width *= 2) {
    each(stretches, [&](int stretch) {
      const int start = stretch * STRETCH, left = (stretch & -(2 * width)) * STRETCH, taken = start - left;
      const int right = min(left + width * STRETCH, count), end = min(left + 2 * width * STRETCH, count);
      int a = left + max(0, taken - (end - right)), high = min(start, right);
      while (a < high) {
        const int middle = (a + high) / 2, other = right + start - middle - 1;
        if (overtakes(other, from[other].value, middle, from[middle].value)) high = middle; else a = middle + 1;
      }
      int b = right + start - a;
      Entry x = from[min(a, count - 1)], y = from[min(b, count - 1)];
      UNROLL for (int i = 0; i < STRETCH; i++) {
        const bool second = b < end && (a >= right || overtakes(b, y.value, a, x.value));
        if (start + i < count) to[start + i] = second ? y : x;
        const Entry next = from[min(second ? ++b : ++a, count - 1)];
        if (second) y = next; else x = next;
      }
    });
    Entry* const filled = to;
    to = from, from = filled;
  }
  return from;
}

// A stable sort of each group. `firsts` gives each place's group by where it starts, and is null for one group.
FN const Entry* sort_groups(Entry* entries, Entry* spare, int count, const int* firsts) {
  // Written out twice, so that the compiler knows which memory each copy addresses.
  if (entries == shared_entries) return merge_sort(shared_entries, shared_entries + count, count, firsts);
  return merge_sort(entries, spare, count, firsts);
}

#define TEAM_KERNEL(work)                                                                                        \
  extern "C" __global__ void __launch_bounds__(LARGEST_TEAM, 2) kernel(const Chunk chunk) {                      \
    do_jobs(chunk, blockIdx.x, [&](int item, int task, Scratch scratch) { work(chunk, item, task, scratch); });  \
  }
