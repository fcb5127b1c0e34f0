// The GPU's cell kernels: how one thread block runs a kernel's parts over its cells.
#pragma once
#include "part.h"
#include "pointwise.h"

// The warps of a thread block, which all work on the same tile. cuda/engine.py reads this from the launch bounds. Small
// blocks suit the fused kernels, because more of them take turns at their barriers and at waiting for memory.
#ifdef OPERANDS
constexpr int BLOCK_WARPS = 16;
#else
constexpr int BLOCK_WARPS = 8;
#endif

// A cell's earlier rows have just been read by other warps, so only its newest row is prefetched.
FN void prefetch_to_load(const Chunk&, const scalar* value, int) { prefetch_line(value); }
// A part's test loads all its windows' rows at once.
FN void prefetch_for_test(const Chunk&, const scalar*, int) {}
FN void prefetch_to_store(const Chunk&, scalar*) {}

// Returns whether the condition holds for any of the threads that execute together.
FN bool any_in_step(bool condition) { return __any_sync(__activemask(), condition); }

// The divisions of a dense path. In float32 they take the same steps as the compiler's own division, without its branch
// to a slower routine. The steps are correctly rounded if each operand is 0, NaN, or from 2^-60 to 2^60 in magnitude.
// Every operand must be checked, and the cell must be computed again on the general path unless `was_exact` holds.
struct Divider {
  float largest = 0;
  // The least `order` of any operand.
  unsigned least = ~0u;

  // Returns a number that grows with the magnitude, except that it is largest for 0.
  static FN unsigned order(float x) { return __float_as_uint(x) * 2 - 1; }

  FN void check(float x) {
    largest = larger(magnitude(x), largest);
    least = min(order(x), least);
  }
  FN void check(double) {}
  FN float quotient(float a, float b) const {
    const float inverse = inverse_in_range(b), near = a * inverse;
    return fmaf(fmaf(-b, near, a), inverse, near);
  }
  FN double quotient(double a, double b) const { return finite(a / b); }
  FN bool was_exact() const { return largest <= 0x1p60f && least >= order(0x1p-60f); }
};

// The shared memory in which a block may copy the rows of its dense paths' windows. Loads from it are cheaper than hits
// in the L1 cache. Only cards such as the A100 and the H100 have this much for every resident block.
constexpr bool HAS_LARGE_SHARED_MEMORY = __CUDA_ARCH__ == 800 || (__CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1200);
constexpr int COPIED_BYTES = HAS_LARGE_SHARED_MEMORY ? 46 << 10 : 0;

// A block's copy of some WindowRows (see part.h), if there is room for it.
template <class Rows> struct SharedCopy {
  static constexpr int ROWS = Rows::LOOK_BACK + GPU_DENSE_BLOCK_ROWS;
  static constexpr int ROWS_SO_FAR = Rows::LOOK_BACK_SO_FAR + Rows::NUMBER * GPU_DENSE_BLOCK_ROWS;
  static constexpr bool EXISTS = ROWS_SO_FAR * TILE * sizeof(scalar) <= COPIED_BYTES;

  // Returns the address of this thread's symbol, on a row that is counted from the oldest.
  static FN scalar* address(int row) {
    __shared__ scalar values[ROWS * TILE];
    return values + row * TILE + threadIdx.x;
  }
};

// Reads a SharedCopy by age.
struct Copied {
  const scalar* current;
  FN real operator()(int age) const { return current[-age * TILE]; }
};

// Returns a function that reads a window's rows by age, for a cell on this row. `in_panel` reads them from the panel.
template <class Rows, class Reader> FN auto window_reader(int row, Reader in_panel) {
  if constexpr (SharedCopy<Rows>::EXISTS)
    return Copied{SharedCopy<Rows>::address(Rows::LOOK_BACK + unsigned(row) % GPU_DENSE_BLOCK_ROWS)};
  else
    return in_panel;
}

// A patch's rows of one symbol. Each warp reads its share of them.
struct PatchRows {
  const Chunk& chunk;
  int row, symbol;

  // Calls `visit` with each value of the WindowRows, and copies the values to shared memory. It may also pass 0.
  template <class Rows, class Visit> FN void each_value(Visit visit) const {
    using Copy = SharedCopy<Rows>;
    const int first = row - Rows::LOOK_BACK + int(threadIdx.y), end = min(row + GPU_DENSE_BLOCK_ROWS, chunk.steps);
    const scalar* const values = chunk.in_tile(symbol) + (long long)first * TILE + chunk.panel_start(Rows::PANEL);
    UNROLL for (int later = 0; later < Copy::ROWS; later += BLOCK_WARPS) {
      const bool exists = later + BLOCK_WARPS <= Rows::LOOK_BACK || first + later < end;
      const real x = exists ? load(values + later * TILE) : real(0);
      if constexpr (Copy::EXISTS)
        if (exists) *Copy::address(later + threadIdx.y) = x;
      visit(x);
    }
  }
};

// The cells of one thread block: some rows of one tile.
template <class Cell> struct Patch {
  const Chunk& chunk;
  // The number of blocks that take earlier rows of the same tile.
  int earlier_blocks;
  int symbol;

  // Neighbouring blocks take neighbouring tiles, so that both halves of a memory sector that they share are written
  // together.
  FN Patch(const Chunk& chunk)
      : chunk(chunk),
        earlier_blocks(blockIdx.x / chunk.tiles),
        symbol(blockIdx.x % chunk.tiles * TILE + threadIdx.x) {}

  // Each warp takes one row. If the kernel has a dense path, each takes several, which share the cost of the test.
  template <class... Parts> FN void each(Parts... parts) const {
    constexpr bool HAS_TEST = (Parts::HAS_TEST || ...);
    constexpr int ROWS = HAS_TEST ? GPU_DENSE_BLOCK_ROWS : BLOCK_WARPS;
    const int first_row = earlier_blocks * ROWS, end = min(first_row + ROWS, chunk.steps);
    if constexpr (HAS_TEST) prefetch_bars(first_row, end);
    (share_test(parts, first_row), ...);
    ROLLED for (int turn = 0; turn < ROWS && first_row + turn < end; turn += BLOCK_WARPS) {
      // The first barrier publishes the tests. The others keep the warps close enough to share the instruction cache.
      if constexpr (HAS_TEST) __syncthreads();
      const int row = first_row + turn + threadIdx.y;
      if (row >= end) continue;
      const Cell at(chunk, row, symbol);
      (prefetch(parts, at), ...);
      (run(parts, at), ...);
    }
  }

 private:
  // After a barrier, all the warps would otherwise wait for their bars at the same time.
  FN void prefetch_bars(int first_row, int end) const {
    UNROLL for (int turn = 0; turn < GPU_DENSE_BLOCK_ROWS; turn += BLOCK_WARPS)
      if (const int row = first_row + turn + threadIdx.y; row < end)
        prefetch_line(chunk.bars + (long long)row * chunk.tiles * TILE + symbol);
  }

  // Returns a part's words of shared memory. Each warp writes one, with a bit for each symbol that it found irregular.
  template <class AnyPart> static FN unsigned* findings() {
    __shared__ __align__(16) unsigned words[BLOCK_WARPS];
    return words;
  }

  template <class AnyPart> FN void share_test(AnyPart part, int first_row) const {
    if constexpr (AnyPart::HAS_TEST) {
      const unsigned word = __ballot_sync(~0u, part.test({chunk, first_row, symbol}));
      if (threadIdx.x == 0) findings<AnyPart>()[threadIdx.y] = word;
    }
  }

  // A part's loads wait behind the branches of the parts before it. Requesting every line at the start of the cell
  // keeps the memory busy.
  template <class AnyPart> FN void prefetch(AnyPart part, const Cell& at) const {
    if constexpr (AnyPart::PREFETCHES) part.prefetch(at);
  }

  template <class AnyPart> FN void run(AnyPart part, const Cell& at) const {
    if constexpr (AnyPart::HAS_TEST) {
      unsigned word = 0;
      UNROLL for (int warp = 0; warp < BLOCK_WARPS; warp++) word |= findings<AnyPart>()[warp];
      part.compute(at, word >> threadIdx.x & 1);
    } else {
      part.compute(at);
    }
  }
};

// In float32, asking for this many resident blocks limits the compiler to 64 registers. A few spills cost less than
// having too few warps to hide the branch in each division.
constexpr int BLOCKS_AT_ONCE = 128 / BLOCK_WARPS / sizeof(scalar);
static_assert(GPU_DENSE_BLOCK_ROWS % BLOCK_WARPS == 0);

#define CELL_KERNEL(parts)                                                         \
  extern "C" __global__ void __launch_bounds__(TILE * BLOCK_WARPS, BLOCKS_AT_ONCE) \
      kernel(const __grid_constant__ Chunk chunk) {                                \
    parts({chunk});                                                                \
  }
