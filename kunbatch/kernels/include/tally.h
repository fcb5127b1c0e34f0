// A time's ranks by counting, at a fraction of the cost of a sort.
//
// A coarse histogram of the values gives their distribution. Interpolating in it sends each to one of as many buckets
// as there are values, so that most are alone in theirs, and a value need only be compared with its bucket. Counts are
// exact, so the order in which threads get there changes nothing.
#pragma once
#include "groups.h"

// A larger bucket is checked for holding one value only, as ties do. If it is not and is very large, a sort is faster.
constexpr int SMALL_BUCKET = 16, LARGEST_MIXED_BUCKET = 512;
constexpr Key NO_KEY = ~Key(0);

FN bool is_finite(Key key) { return key > key_of(scalar(-INFINITE)) && key < key_of(scalar(INFINITE)); }

FN bool rank_in(int size, const scalar* x, Result out, char* room, int bin_bits) {
  const int bins = 1 << bin_bits;
  // By bar, and by bucket.
  Key *const keys = reinterpret_cast<Key*>(room), *const grouped = keys + size;
  // Each bar's bucket. Of each bucket and each bin, its count and then its start; a 0 comes before the first bucket.
  int* const homes = reinterpret_cast<int*>(grouped + size + SMALL_BUCKET);
  int *const buckets = homes + size + 1, *const coarse = buckets + size + 1;
  // How many values came to a large bucket, and to a very large mixed one; and by start / SMALL_BUCKET, to a mixed one.
  int *const crowded = coarse + bins + 1, *const hopeless = crowded + 1, *const mixed = hopeless + 1;

  share_out(int(mixed - buckets) + size / SMALL_BUCKET + 2, [&](int i) { buckets[i - 1] = 0; });
  Key low = NO_KEY, high = 0;
  share_out(size, [&](int bar) {
    const Key own = key_of(x[bar] + 0), key = keys[bar] = is_finite(own) ? own : NO_KEY;
    low = key < low ? key : low, high = Key(key + 1) > high ? Key(key + 1) : high;
  });
  low = least_of_team(low), high = ~least_of_team(Key(~high)) - 1;
  const int spare_bits = leading_zeros(Key(high - low) | 1);
  const auto position = [&](int bar) { return unsigned(Key(keys[bar] - low) << spare_bits >> (KEY_BITS - 32)); };
  const auto each_member = [&](auto body) { each(size, [&](int bar) { if (keys[bar] != NO_KEY) body(bar); }); };

  each_member([&](int bar) { count_one(coarse + (position(bar) >> (32 - bin_bits))); });
  const int members = add_up_before(bins + 1, coarse);
  each_member([&](int bar) {
    const int* const bin = coarse + (position(bar) >> (32 - bin_bits));
    const int home = bin[0] + int((unsigned long long)(position(bar) << bin_bits) * unsigned(bin[1] - bin[0]) >> 32);
    if (RARELY(count_one(buckets + (homes[bar] = home)) == SMALL_BUCKET)) count_one(crowded);
  });
  add_up_before(members, buckets);
  share_out(SMALL_BUCKET, [&](int i) { grouped[members + i] = NO_KEY; });
  // This leaves each bucket's end where its start was.
  each_member([&](int bar) { grouped[count_one(buckets + homes[bar])] = keys[bar]; });

  if (*crowded)
    each_member([&](int bar) {
      const int start = buckets[homes[bar] - 1], count = buckets[homes[bar]] - start;
      if (count > SMALL_BUCKET && grouped[start] != keys[bar])
        count_one(count > LARGEST_MIXED_BUCKET ? hopeless : mixed + start / SMALL_BUCKET);
    });
  const bool gives_up = *hopeless;
  each(gives_up ? 0 : size, [&](int bar) {
    if (keys[bar] == NO_KEY) return;
    const int start = buckets[homes[bar] - 1], count = buckets[homes[bar]] - start;
    const bool tied = count > SMALL_BUCKET && !mixed[start / SMALL_BUCKET];
    homes[bar] = 2 * start + 1 + (tied ? count : twice_below(grouped + start, count, keys[bar]));
  });
  const scalar whole = members < out.needed ? scalar(NOT_A_NUMBER) : scalar(2 * members);
  each(gives_up ? 0 : size, [&](int bar) {
    out.values[bar] = keys[bar] == NO_KEY ? scalar(NOT_A_NUMBER) : scalar(homes[bar]) / whole;
  });
  return !gives_up;
}

// For a cross-section without groups. Says whether it has found the ranks.
COLD bool rank_by_counting(Row row, Scratch scratch, Column x, Result out) {
  // Beyond this, float32 does not hold twice the count.
  if (!x.values || row.size >= 1 << 22) return false;
  const int bin_bits = row.size > 4096 ? 10 : row.size > 1024 ? 9 : row.size > 64 ? 7 : 1;
  // runner.py asks for as much.
  const long long bytes = (2 * sizeof(Key) + 9LL) * row.size + (4 << bin_bits) + 256;
  // Written out twice, so that the compiler knows which memory each copy addresses.
  if (fits_fast_room(bytes)) return rank_in(row.size, x.values, out, fast_room(), bin_bits);
  return rank_in(row.size, x.values, out, scratch.next, bin_bits);
}
