// SIMD registers that behave like numbers, built on the vector extensions of GCC and Clang.
#pragma once
#include "base.h"

#if defined(__AVX512DQ__)
#include <immintrin.h>
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#elif defined(__AVX2__) && defined(__FMA__)
#include <immintrin.h>
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#else
#define VECTOR_BYTES 16
#endif

template <class S> struct Native { typedef S type __attribute__((vector_size(VECTOR_BYTES))); };
template <class S> using native = typename Native<S>::type;

template <class S> using Integers = decltype(native<S>{} < native<S>{});

#if VECTOR_BYTES == 64
// Masks live in mask registers. If they are left as vectors, GCC converts them both ways around every branch.
template <class S> struct Mask { __mmask8 bits; };
template <> struct Mask<float> { __mmask16 bits; };
#define DEFINE(S, BITS, suffix)                                                                              \
  FN Mask<S> operator&(Mask<S> a, Mask<S> b) { return {_kand_mask##BITS(a.bits, b.bits)}; }                  \
  FN Mask<S> operator|(Mask<S> a, Mask<S> b) { return {_kor_mask##BITS(a.bits, b.bits)}; }                   \
  FN Mask<S> operator!(Mask<S> a) { return {_knot_mask##BITS(a.bits)}; }                                     \
  FN bool any(Mask<S> a) { return a.bits; }                                                                  \
  FN native<S> blend(Mask<S> m, native<S> a, native<S> b) { return _mm512_mask_mov_##suffix(b, m.bits, a); } \
  template <int HOW> FN Mask<S> compare(native<S> a, native<S> b) { return {_mm512_cmp_##suffix##_mask(a, b, HOW)}; }
DEFINE(float, 16, ps)
DEFINE(double, 8, pd)
#undef DEFINE
#define COMPARE(a, op, how, b) compare<how>(a, b)
#else
template <class S> struct Mask {
  Integers<S> bits;
  friend FN Mask operator&(Mask a, Mask b) { return {a.bits & b.bits}; }
  friend FN Mask operator|(Mask a, Mask b) { return {a.bits | b.bits}; }
  friend FN Mask operator!(Mask a) { return {~a.bits}; }
  friend FN native<S> blend(Mask m, native<S> a, native<S> b) { return m.bits ? a : b; }
};
#define COMPARE(a, op, how, b) {a op b}
#endif

#define ARITHMETIC(X) X(+) X(-) X(*) X(/)
#define COMPARISONS(X) \
  X(<, _CMP_LT_OQ) X(<=, _CMP_LE_OQ) X(>, _CMP_GT_OQ) X(>=, _CMP_GE_OQ) X(==, _CMP_EQ_OQ) X(!=, _CMP_NEQ_UQ)

template <class S> struct Lanes {
  static constexpr int COUNT = VECTOR_BYTES / sizeof(S);
  native<S> v;
  Lanes() = default;
  FN Lanes(native<S> value) : v(value) {}
  FN Lanes(double value) : v(S(value) - native<S>{}) {}
#define DEFINE(op) friend FN Lanes operator op(Lanes a, Lanes b) { return a.v op b.v; }
  ARITHMETIC(DEFINE)
#undef DEFINE
#define DEFINE(op, how) friend FN Mask<S> operator op(Lanes a, Lanes b) { return COMPARE(a.v, op, how, b.v); }
  COMPARISONS(DEFINE)
#undef DEFINE
  friend FN Lanes operator-(Lanes a) { return -a.v; }
  friend FN Lanes select(Mask<S> condition, Lanes a, Lanes b) { return blend(condition, a.v, b.v); }
  friend FN Lanes magnitude(Lanes a) { return native<S>(Integers<S>(a.v) & ~Integers<S>(Lanes(-0.0).v)); }
};

using Floats = Lanes<float>;
using Doubles = Lanes<double>;

// `smaller` and `larger` return b if a is NaN.
#ifdef X86
FN Floats fused(Floats a, Floats b, Floats c) { return X86(fmadd_ps)(a.v, b.v, c.v); }
FN Doubles fused(Doubles a, Doubles b, Doubles c) { return X86(fmadd_pd)(a.v, b.v, c.v); }
FN Floats smaller(Floats a, Floats b) { return X86(min_ps)(a.v, b.v); }
FN Doubles smaller(Doubles a, Doubles b) { return X86(min_pd)(a.v, b.v); }
FN Floats larger(Floats a, Floats b) { return X86(max_ps)(a.v, b.v); }
FN Doubles larger(Doubles a, Doubles b) { return X86(max_pd)(a.v, b.v); }
FN Floats root(Floats a) { return X86(sqrt_ps)(a.v); }
FN Doubles root(Doubles a) { return X86(sqrt_pd)(a.v); }
FN Floats round_down(Floats a) { return X86(floor_ps)(a.v); }
FN Doubles round_down(Doubles a) { return X86(floor_pd)(a.v); }
#if VECTOR_BYTES == 32
template <class S> FN bool any(Mask<S> m) { return _mm256_movemask_ps(__m256(m.bits)); }
#endif
#else
#define EACH_LANE(value) for (int i = 0; i < a.COUNT; i++) a.v[i] = value; return a;
FN Floats fused(Floats a, Floats b, Floats c) { EACH_LANE(__builtin_fmaf(a.v[i], b.v[i], c.v[i])) }
FN Doubles fused(Doubles a, Doubles b, Doubles c) { EACH_LANE(__builtin_fma(a.v[i], b.v[i], c.v[i])) }
FN Floats root(Floats a) { EACH_LANE(__builtin_sqrtf(a.v[i])) }
FN Doubles root(Doubles a) { EACH_LANE(__builtin_sqrt(a.v[i])) }
FN Floats round_down(Floats a) { EACH_LANE(__builtin_floorf(a.v[i])) }
FN Doubles round_down(Doubles a) { EACH_LANE(__builtin_floor(a.v[i])) }
template <class S> FN Lanes<S> smaller(Lanes<S> a, Lanes<S> b) { return select(a < b, a, b); }
template <class S> FN Lanes<S> larger(Lanes<S> a, Lanes<S> b) { return select(a > b, a, b); }
template <class S> FN bool any(Mask<S> m) {
  const auto words = native<long long>(m.bits);
  return words[0] | words[1];
}
#endif

using Words = native<unsigned long long>;

// Returns the exponent bits of x. Adding 2^52 to a small whole number leaves the number in the low bits, which is
// faster than a conversion.
FN Doubles biased_exponent(Doubles x) {
  return Doubles(native<double>((Words(x.v) >> 52 & 0x7ff) | Words(Doubles(0x1p52).v))) - 0x1p52;
}
// Returns 2^k, for a whole k from -1022 to 1023.
FN Doubles two_to(Doubles k) { return native<double>(Words((k + (0x1p52 + 1023)).v) << 52); }

// A Twin is two registers of doubles, so it has as many lanes as one register of floats. A single oversized vector
// would not do, because GCC compares those one lane at a time.
struct TwinMask {
  Mask<double> low, high;
  friend FN TwinMask operator&(TwinMask a, TwinMask b) { return {a.low & b.low, a.high & b.high}; }
  friend FN TwinMask operator|(TwinMask a, TwinMask b) { return {a.low | b.low, a.high | b.high}; }
  friend FN TwinMask operator!(TwinMask a) { return {!a.low, !a.high}; }
  friend FN bool any(TwinMask a) { return any(a.low | a.high); }
};

struct Twin {
  typedef double Whole __attribute__((vector_size(2 * VECTOR_BYTES)));
  union Halves { Whole whole; native<double> half[2]; };

  Doubles low, high;
  Twin() = default;
  FN Twin(Doubles low, Doubles high) : low(low), high(high) {}
  FN Twin(double value) : low(value), high(value) {}
  FN explicit Twin(Floats x) {
    const Halves both{__builtin_convertvector(x.v, Whole)};
    low = both.half[0];
    high = both.half[1];
  }
  FN explicit operator Floats() const {
    Halves both;
    both.half[0] = low.v;
    both.half[1] = high.v;
    return __builtin_convertvector(both.whole, native<float>);
  }
#define DEFINE(op) friend FN Twin operator op(Twin a, Twin b) { return {a.low op b.low, a.high op b.high}; }
  ARITHMETIC(DEFINE)
#undef DEFINE
#define DEFINE(op, how) friend FN TwinMask operator op(Twin a, Twin b) { return {a.low op b.low, a.high op b.high}; }
  COMPARISONS(DEFINE)
#undef DEFINE
#define DEFINE(f) friend FN Twin f(Twin a) { return {f(a.low), f(a.high)}; }
  DEFINE(operator-) DEFINE(magnitude) DEFINE(root) DEFINE(round_down) DEFINE(biased_exponent) DEFINE(two_to)
#undef DEFINE
  friend FN Twin smaller(Twin a, Twin b) { return {smaller(a.low, b.low), smaller(a.high, b.high)}; }
  friend FN Twin larger(Twin a, Twin b) { return {larger(a.low, b.low), larger(a.high, b.high)}; }
  friend FN Twin fused(Twin a, Twin b, Twin c) { return {fused(a.low, b.low, c.low), fused(a.high, b.high, c.high)}; }
  friend FN Twin select(TwinMask c, Twin a, Twin b) {
    return {select(c.low, a.low, b.low), select(c.high, a.high, b.high)};
  }
};
