// Gathers and scatters SIMD lanes by index. A lane whose index is -1 reads NaN and writes nothing.
#pragma once
#include "lanes.h"

#if VECTOR_BYTES == 64
template <class S> struct Indices {
  static constexpr bool NARROW = sizeof(S) == 4;
  __m512i at;
  Mask<S> valid;

  FN explicit Indices(const int* from) : at(_mm512_maskz_loadu_epi32(NARROW ? 0xffff : 0xff, from)) {
    valid.bits = _mm512_cmpge_epi32_mask(at, __m512i{});
  }
  FN bool consecutive_from(int first) const {
    const __m512i steps = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m512i expected = _mm512_maskz_expand_epi32(valid.bits, _mm512_add_epi32(steps, _mm512_set1_epi32(first)));
    return !_mm512_mask_cmpneq_epi32_mask(valid.bits, at, expected);
  }
  FN int first_lane() const { return __builtin_ctz(valid.bits | 1 << (Lanes<S>::COUNT - 1)); }

  FN Lanes<S> gather(const S* from) const {
    if constexpr (NARROW) return _mm512_mask_i32gather_ps(Floats(NOT_A_NUMBER).v, valid.bits, at, from, 4);
    else return _mm512_mask_i32gather_pd(Doubles(NOT_A_NUMBER).v, valid.bits, _mm512_castsi512_si256(at), from, 8);
  }
  FN void scatter(S* to, Lanes<S> x) const {
    if constexpr (NARROW) _mm512_mask_i32scatter_ps(to, valid.bits, at, x.v, 4);
    else _mm512_mask_i32scatter_pd(to, valid.bits, _mm512_castsi512_si256(at), x.v, 8);
  }

  // `expand` and `compress` replace `gather` and `scatter` when the indices are consecutive from `first`.
  FN Lanes<S> expand(const S* from, int first) const {
    if constexpr (NARROW) return _mm512_mask_expandloadu_ps(Floats(NOT_A_NUMBER).v, valid.bits, from + first);
    else return _mm512_mask_expandloadu_pd(Doubles(NOT_A_NUMBER).v, valid.bits, from + first);
  }
  // This compresses in a register first, because some processors take a hundred cycles to compress into memory.
  FN void compress(S* to, int first, Lanes<S> x) const {
    const unsigned filled = (1u << __builtin_popcount(valid.bits)) - 1;
    if constexpr (NARROW) _mm512_mask_storeu_ps(to + first, filled, _mm512_mask_compress_ps(x.v, valid.bits, x.v));
    else _mm512_mask_storeu_pd(to + first, filled, _mm512_mask_compress_pd(x.v, valid.bits, x.v));
  }
};

// Packs a register's `valid` lanes together, and moves them up by `by` lanes. Those that pass the end wrap around.
template <class S> struct Rotation {
  __m512i sources;

  Rotation() = default;
  FN Rotation(unsigned valid, int by) {
    if constexpr (sizeof(S) == 4) {
      const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
      const __m512i packed = _mm512_mask_compress_epi32(lanes, valid, lanes);
      sources = _mm512_permutexvar_epi32(_mm512_sub_epi32(lanes, _mm512_set1_epi32(by)), packed);
    } else {
      const __m512i lanes = _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7);
      const __m512i packed = _mm512_mask_compress_epi64(lanes, valid, lanes);
      sources = _mm512_permutexvar_epi64(_mm512_sub_epi64(lanes, _mm512_set1_epi64(by)), packed);
    }
  }
  FN Floats operator()(Floats x) const { return _mm512_permutexvar_ps(sources, x.v); }
  FN Doubles operator()(Doubles x) const { return _mm512_permutexvar_pd(sources, x.v); }
};

// Returns `old`, with these lanes taken from x.
FN Floats merged(Floats old, unsigned lanes, Floats x) { return _mm512_mask_mov_ps(old.v, lanes, x.v); }
FN Doubles merged(Doubles old, unsigned lanes, Doubles x) { return _mm512_mask_mov_pd(old.v, lanes, x.v); }
FN void store_masked(float* to, unsigned lanes, Floats x) { _mm512_mask_storeu_ps(to, lanes, x.v); }
FN void store_masked(double* to, unsigned lanes, Doubles x) { _mm512_mask_storeu_pd(to, lanes, x.v); }
// These write a whole cache line, around the cache.
FN void store_streaming(float* line, Floats x) { _mm512_stream_ps(line, x.v); }
FN void store_streaming(double* line, Doubles x) { _mm512_stream_pd(line, x.v); }
#else
template <class S> struct Indices {
  static constexpr int COUNT = Lanes<S>::COUNT;
  int at[COUNT];
  Mask<S> valid;

  FN explicit Indices(const int* from) {
    for (int i = 0; i < COUNT; i++) {
      at[i] = from[i];
      valid.bits[i] = -(from[i] >= 0);
    }
  }
  // Without AVX-512 this also requires every lane to be valid, because there is no faster path for the other cases.
  FN bool consecutive_from(int first) const {
    bool holds = first >= 0;
    for (int i = 0; i < COUNT; i++) holds &= at[i] == first + i;
    return holds;
  }
  FN int first_lane() const { return 0; }

  COLD Lanes<S> gather(const S* from) const {
    Lanes<S> x(NOT_A_NUMBER);
    for (int i = 0; i < COUNT; i++) if (at[i] >= 0) x.v[i] = from[at[i]];
    return x;
  }
  COLD void scatter(S* to, Lanes<S> x) const {
    for (int i = 0; i < COUNT; i++) if (at[i] >= 0) to[at[i]] = x.v[i];
  }

  FN Lanes<S> expand(const S* from, int first) const {
    Lanes<S> x;
    __builtin_memcpy(&x.v, from + first, sizeof x);
    return x;
  }
  FN void compress(S* to, int first, Lanes<S> x) const { __builtin_memcpy(to + first, &x.v, sizeof x); }
};
#endif
