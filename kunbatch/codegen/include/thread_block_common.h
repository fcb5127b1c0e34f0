// Work arrays, sort keys and binary search for thread block kernels. Each target's thread_block.h includes it.
#pragma once

// The number of work arrays that an array of T takes up.
template <class T> constexpr auto ARRAYS_FOR = (sizeof(T) + WORK_VALUE_BYTES - 1) / WORK_VALUE_BYTES;

// Allocates a thread block's work arrays one after another. Pass it by value: whatever a copy takes is free again once
// the copy is gone.
struct Scratch {
  char* next;
  long long array_bytes;

  FN Scratch(const Chunk& chunk, int thread_block)
      : next(chunk.scratch + thread_block * chunk.thread_block_bytes), array_bytes(chunk.array_bytes) {}
  template <class T> FN T* take() {
    T* const taken = reinterpret_cast<T*>(next);
    next += array_bytes * ARRAYS_FOR<T>;
    return taken;
  }
};

// Two values that are neighbours in sorted order, or the same value twice.
struct Neighbours { double low, high; };
// The numbers of values that are below a pivot, and that are at most the pivot.
struct Split { int below, at_most; };

// Returns `count` times a 32-bit fraction, rounded down.
FN int share_of(int count, unsigned fraction) { return int((unsigned long long)fraction * unsigned(count) >> 32); }

// An element to sort: a value that is not missing, and the bar that it belongs to.
struct alignas(2 * sizeof(scalar)) Entry {
  scalar value;
  int bar;
};

// Returns x, or NaN if x is not finite. It also turns -0 into 0, so that the two sort as equal.
template <class T> FN T or_missing(T x) { return (x - x) + x; }

// A key is an unsigned integer that sorts in the same order as its floating-point value.
template <int BYTES> struct Unsigned { using type = unsigned long long; };
template <> struct Unsigned<4> { using type = unsigned; };
using Key = Unsigned<sizeof(scalar)>::type;
constexpr int KEY_BITS = 8 * sizeof(Key);

FN Key key_of(scalar x) {
  const Key bits = bits_of(x);
  return bits ^ (-(bits >> (KEY_BITS - 1)) | Key(1) << (KEY_BITS - 1));
}

// Returns the first index in [low, high) at which `passed` is true, or `high`. Once true, `passed` must stay true.
template <class Passed> FN int first_where(int low, int high, Passed passed) {
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (passed(middle)) high = middle; else low = middle + 1;
  }
  return low;
}
