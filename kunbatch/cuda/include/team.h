// The GPU's teams of threads, which thread_block.h includes. cpu/include/team.h defines the same names.
#pragma once

// The place where each warp leaves one number for the other warps of its block.
__shared__ long long warp_words[GPU_MAX_THREADS / WARP];
template <class T> FN T* warp_values() { return reinterpret_cast<T*>(warp_words); }

// The values of a group that one thread holds. They lie `stride` apart.
struct Share {
  double* values;
  int count, stride;

  FN double operator[](int i) const { return values[i * stride]; }

  FN Split split_at(double pivot) const {
    Split split{0, 0};
    each_value([&](double x) {
      split.below += x < pivot;
      split.at_most += x <= pivot;
    });
    return split;
  }

  // Keeps only the values that are BELOW the pivot, or else only those above it.
  template <bool BELOW> FN void keep(double pivot) {
    int kept = 0;
    each_value([&](double x) { if (BELOW ? x < pivot : x > pivot) values[kept++ * stride] = x; });
    count = kept;
  }

  template <class Body> FN void each_value(Body body) const {
    ROLLED for (int offset = 0; offset < count * stride; offset += stride) body(values[offset]);
  }
};

// A whole block selects among this many values or fewer by comparing all pairs.
constexpr int MAX_PAIRED = 2 * WARP;
__shared__ double paired[MAX_PAIRED];
__shared__ int paired_count;
// The place where one thread leaves values for all the others.
__shared__ Neighbours announced;

// The threads that work on one group together: one thread, one warp or the whole block.
struct Team {
  int index, size;

  FN static Team whole_block() { return {int(threadIdx.x), int(blockDim.x)}; }

  // Waits for the team's other threads, and sees what they have written.
  FN void wait() const {
    if (size > WARP) barrier();
    else if (size == WARP) __syncwarp();
  }

  FN Share share_of_values(double* values, int count) const {
    return {values + index, (count - index + size - 1) >> (31 - __clz(size)), size};
  }

  FN bool can_pair(int count) const { return size > WARP && count <= MAX_PAIRED; }
  // Returns the values at the indices k and k + 1 of the `count` sorted values, which are followed by `ceiling`.
  FN Neighbours select_by_pairs(Share own, int count, int k, double ceiling) const {
    barrier();
    if (index == 0) {
      paired_count = 0;
      announced.high = ceiling;
    }
    barrier();
    own.each_value([](double x) { paired[atomicAdd(&paired_count, 1)] = x; });
    barrier();
    for (int i = index / WARP; i < count; i += size / WARP) {
      int order = 0;
      UNROLL for (int first = 0; first < MAX_PAIRED; first += WARP) {
        const int other = first + index % WARP;
        order += count_true(other < count && precedes(paired[other], other, paired[i], i));
      }
      if (index % WARP == 0 && order == k) announced.low = paired[i];
      if (index % WARP == 0 && order == k + 1) announced.high = paired[i];
    }
    barrier();
    return announced;
  }

  // Each of these takes a value from every thread of the team, and returns the same result to all.
  template <class T> FN T least(T own) const {
    return combined(own, own, [](T x) { return warp_min(x); });
  }
  FN Split total(Split own) const {
    return combined(own, Split{0, 0}, [](Split x) { return Split{warp_sum(x.below), warp_sum(x.at_most)}; });
  }
  FN long long total(long long own) const {
    return combined(own, 0LL, [](long long x) { return folded(x, [](long long a, long long b) { return a + b; }); });
  }
  // Returns one of the offers that are not NaN. Each warp chooses by the 32-bit fraction `draw`. Among the warps'
  // choices, a whole block takes one that should be near index k of the `count` sorted values.
  FN double pick(double offer, unsigned draw, int k, int count) const {
    if (size == 1) return offer;
    const int lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
    const unsigned offers = __ballot_sync(~0u, offer == offer);
    const bool is_drawn = offer == offer && __popc(offers & ((1u << lane) - 1)) == share_of(__popc(offers), draw);
    offer = __shfl_sync(~0u, offer, __ffs(__ballot_sync(~0u, is_drawn)) - 1);
    if (size == WARP) return offer;

    if (lane == 0) warp_values<double>()[warp] = offer;
    barrier();
    const double other = lane < size / WARP ? warp_values<double>()[lane] : NOT_A_NUMBER;
    const int order = count_true(precedes(other, lane, offer, warp));
    // Erring towards the middle puts the wanted value on the pivot's smaller side.
    const int wanted = int(count_true(other == other) * (0.1f + __fdividef(0.8f * k, count)));
    if (lane == 0 && offer == offer && order == wanted) announced.low = offer;
    barrier();
    return announced.low;
  }

 private:
  FN static int count_true(bool holds) { return __popc(__ballot_sync(~0u, holds)); }
  // Returns whether a comes before b in a stable sort, given their indices.
  FN static bool precedes(double a, int a_index, double b, int b_index) {
    return a < b || (a == b && a_index < b_index);
  }

  template <class T, class Fold> FN static T folded(T own, Fold fold) {
    UNROLL for (int distance = WARP / 2; distance; distance /= 2) own = fold(own, __shfl_xor_sync(~0u, own, distance));
    return own;
  }
  template <class T> FN static T warp_min(T own) { return folded(own, [](T a, T b) { return b < a ? b : a; }); }
#if __CUDA_ARCH__ >= 800
  FN static unsigned warp_min(unsigned own) { return __reduce_min_sync(~0u, own); }
  FN static int warp_sum(int own) { return __reduce_add_sync(~0u, own); }
#else
  FN static int warp_sum(int own) { return folded(own, [](int a, int b) { return a + b; }); }
#endif

  // Combines the values within each warp, and then the warps' results. `neutral` stands for a warp that does not exist.
  template <class T, class InWarp> FN T combined(T own, T neutral, InWarp in_warp) const {
    if (size == 1) return own;
    own = in_warp(own);
    if (size == WARP) return own;
    const int lane = threadIdx.x % WARP;
    if (lane == 0) warp_values<T>()[threadIdx.x / WARP] = own;
    barrier();
    own = lane < size / WARP ? warp_values<T>()[lane] : neutral;
    barrier();
    return in_warp(own);
  }
};

// Returns the most leaves that fold_in_registers takes.
FN int max_leaves_in_registers() { return min(blockDim.x, WARP * WARP / 2); }

// Folds the values of the first `count` threads in a tree with 16 children to a node, and returns the root to the first
// thread. The others pass `neutral`, which must change nothing when it is folded in. A barrier must follow.
template <class Fold> FN double fold_in_registers(int count, double own, double neutral, Fold fold) {
  constexpr int CHILDREN = WARP / 2;
  const auto fold_children = [&](double child) {
    double total = child;
    UNROLL for (int distance = 1; distance < CHILDREN; distance++)
      total = fold(total, __shfl_down_sync(~0u, child, distance));
    return total;
  };
  if (threadIdx.x / WARP * WARP < count) own = fold_children(own);
  if (threadIdx.x % CHILDREN == 0 && threadIdx.x / CHILDREN < WARP) warp_values<double>()[threadIdx.x / CHILDREN] = own;
  barrier();
  if (threadIdx.x >= WARP) return neutral;
  own = fold_children(threadIdx.x < blockDim.x / CHILDREN ? warp_values<double>()[threadIdx.x] : neutral);
  return fold(own, __shfl_down_sync(~0u, own, CHILDREN));
}

// Calls body(team, group) for each group, and ends at a barrier. `largest` is the most items that any group has.
template <class Body> FN void each_team(int groups, int largest, Body body) {
  // The whole block takes a few groups one after another, as a warp for each would leave most warps idle.
  const int size = largest <= WARP / 2 ? 1 : groups < 4 && largest > 16 * WARP ? blockDim.x : WARP;
  const int shift = 31 - __clz(size);
  const Team team{int(threadIdx.x & (size - 1)), size};
  for (int group = threadIdx.x >> shift; group < groups; group += blockDim.x >> shift) body(team, group);
  barrier();
}
