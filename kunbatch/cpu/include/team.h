// The CPU's teams, which are single threads. thread_block.h includes it. cuda/include/team.h explains the names.
#pragma once

struct Share {
  double* values;
  int count;

  FN double operator[](int i) const { return values[i]; }

#ifdef __AVX512F__
  FN Split split_at(double pivot) const {
    Split split{0, 0};
    each_register([&](__m512d x, __mmask8 valid) {
      split.below += __builtin_popcount(_mm512_mask_cmp_pd_mask(valid, x, _mm512_set1_pd(pivot), _CMP_LT_OQ));
      split.at_most += __builtin_popcount(_mm512_mask_cmp_pd_mask(valid, x, _mm512_set1_pd(pivot), _CMP_LE_OQ));
    });
    return split;
  }

  // It may overwrite up to 8 values past the last.
  template <bool BELOW> FN void keep(double pivot) {
    int kept = 0;
    each_register([&](__m512d x, __mmask8 valid) {
      const __mmask8 keeps = _mm512_mask_cmp_pd_mask(valid, x, _mm512_set1_pd(pivot), BELOW ? _CMP_LT_OQ : _CMP_GT_OQ);
      _mm512_storeu_pd(values + kept, _mm512_mask_compress_pd(x, keeps, x));
      kept += __builtin_popcount(keeps);
    });
    count = kept;
  }

 private:
  // Calls body(8 values, the mask of those that belong to the share) for each register of values.
  template <class Body> FN void each_register(Body body) const {
    int i = 0;
    for (; i + 8 <= count; i += 8) body(_mm512_loadu_pd(values + i), __mmask8(0xff));
    const __mmask8 rest = (1u << (count - i)) - 1;
    body(_mm512_maskz_loadu_pd(rest, values + i), rest);
  }
#else
  FN Split split_at(double pivot) const {
    Split split{0, 0};
    for (int i = 0; i < count; i++) {
      split.below += values[i] < pivot;
      split.at_most += values[i] <= pivot;
    }
    return split;
  }

  template <bool BELOW> FN void keep(double pivot) {
    int kept = 0;
    // Every value is stored, because a branch would be mispredicted half the time.
    for (int i = 0; i < count; i++) {
      const double x = values[i];
      values[kept] = x;
      kept += BELOW ? x < pivot : x > pivot;
    }
    count = kept;
  }
#endif
};

struct Team {
  static constexpr int index = 0, size = 1;

  FN void wait() const {}
  FN Share share_of_values(double* values, int count) const { return {values, count}; }
  FN bool can_pair(int count) const { return count == 1; }
  FN Neighbours select_by_pairs(Share own, int, int, double ceiling) const { return {own[0], ceiling}; }
  template <class T> FN T least(T own) const { return own; }
  FN Split total(Split own) const { return own; }
  FN double pick(double offer, unsigned, int, int) const { return offer; }
};

FN int max_leaves_in_registers() { return 1; }
template <class Fold> FN double fold_in_registers(int, double own, double, Fold) { return own; }

template <class Body> FN void each_team(int groups, int, Body body) {
  for (int group = 0; group < groups; group++) body(Team{}, group);
}
