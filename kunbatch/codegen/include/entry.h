// What all teams' code shares, whatever the target.
#pragma once

// What a target's sort orders: a present value, and whose it is.
struct alignas(2 * sizeof(scalar)) Entry {
  scalar value;
  int bar;
};

// Adding 0 turns -0 into 0, which then sorts as its equal.
FN scalar or_missing(scalar x) { return x - x == 0 ? x + 0 : scalar(NOT_A_NUMBER); }

// Unsigned numbers in the order of the values.
template <int BYTES> struct Unsigned { using type = unsigned long long; };
template <> struct Unsigned<4> { using type = unsigned; };
using Key = Unsigned<sizeof(scalar)>::type;
constexpr int KEY_BITS = 8 * sizeof(Key);

FN Key key_of(scalar x) {
  const Key bits = bits_of(x);
  return bits ^ (-(bits >> (KEY_BITS - 1)) | Key(1) << (KEY_BITS - 1));
}

// The first place from `low` on, before `high`, where `passed` holds; it must hold from there on.
template <class Passed> FN int first_where(int low, int high, Passed passed) {
  while (low < high) {
    const int middle = low + (high - low) / 2;
    if (passed(middle)) high = middle; else low = middle + 1;
  }
  return low;
}
