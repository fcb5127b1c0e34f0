// Ranks by counting, at a fraction of the cost of a sort, of as many values as fit a team's fast memory.
//
// A coarse histogram of the values gives their distribution. Interpolating in it sends each to one of as many buckets
// as there are values, so that most are alone in theirs, and a value need only be compared with its bucket. Counts are
// exact, so the order in which threads get there changes nothing.
#pragma once
#include "groups.h"

// A larger bucket is checked for holding one value only, as ties do.
constexpr int SMALL_BUCKET = 16;
constexpr Key NO_KEY = ~Key(0);

// NO_KEY for a value that is not finite. Adding 0 turns -0 into 0.
FN Key member_key(scalar x) {
  const Key key = key_of(x + 0);
  return key > key_of(scalar(-INFINITE)) && key < key_of(scalar(INFINITE)) ? key : NO_KEY;
}

// How far along a span an offset lies, in 32 bits. The span's end is at least half way.
FN unsigned along(Key offset, Key span) { return unsigned(Key(offset << leading_zeros(span | 1)) >> (KEY_BITS - 32)); }
FN int share_of(int count, unsigned position) { return int((unsigned long long)position * unsigned(count) >> 32); }

// What twice a place is divided by.
FN scalar rank_divisor(int members, Result out) {
  return members < out.needed ? scalar(NOT_A_NUMBER) : scalar(2 * members);
}

// runner.py asks for enough.
FN int most_tallied() { return (fast_bytes() - 4352) / int(2 * sizeof(Key) + 9); }

// These may be only some of a time's members. Then `below` of the `others` are smaller, and the rest larger.
COLD void tally(int size, const scalar* x, Result out, char* array, int below = 0, int others = 0) {
  const int bin_bits = size > 4096 ? 10 : size > 1024 ? 9 : size > 64 ? 7 : 1, bins = 1 << bin_bits;
  // By bar, and by bucket. Then for each large bucket, by start / SMALL_BUCKET, how far its keys lie from its first.
  Key *const keys = reinterpret_cast<Key*>(fast_room(array)), *const grouped = keys + size;
  Key* const reaches = grouped + size + SMALL_BUCKET;
  // Each bar's bucket. Of each bucket and each bin, its count and then its start; a 0 comes before the first bucket.
  int* const homes = reinterpret_cast<int*>(reaches + size / SMALL_BUCKET + 1);
  int *const buckets = homes + size + 1, *const coarse = buckets + size + 1;
  // Whether there is a large bucket, and one that has too many different values to compare them all.
  int *const crowded = coarse + bins + 1, *const overfull = crowded + 1;

  const auto clear = [&] { share_out(int(overfull - buckets) + 2, [&](int i) { buckets[i - 1] = 0; }); };
  const auto each_member = [&](auto body) { each(size, [&](int bar) { if (keys[bar] != NO_KEY) body(bar); }); };
  const auto each_in_bucket = [&](auto body) {
    each_member([&](int bar) {
      const int start = buckets[homes[bar] - 1];
      body(bar, start, buckets[homes[bar]] - start);
    });
  };
  const auto join = [&](int bar, int home) {
    if (RARELY(count_one(buckets + (homes[bar] = home)) == SMALL_BUCKET)) count_one(crowded);
  };

  clear();
  Key low = NO_KEY, high = 0;
  share_out(size, [&](int bar) { return x[bar]; }, [&](int bar, scalar value) {
    const Key key = keys[bar] = member_key(value);
    low = key < low ? key : low, high = Key(key + 1) > high ? Key(key + 1) : high;
  });
  low = least_of_team(low), high = ~least_of_team(Key(~high)) - 1;
  const auto position = [&](int bar) { return along(keys[bar] - low, high - low); };

  each_member([&](int bar) { count_one(coarse + (position(bar) >> (32 - bin_bits))); });
  const int members = add_up_before(bins + 1, coarse);
  each_member([&](int bar) {
    const int* const bin = coarse + (position(bar) >> (32 - bin_bits));
    join(bar, bin[0] + share_of(bin[1] - bin[0], position(bar) << bin_bits));
  });
  share_out(SMALL_BUCKET, [&](int i) { grouped[members + i] = NO_KEY; });

  for (;;) {
    add_up_before(members, buckets);
    share_out(size / SMALL_BUCKET + 1, [&](int i) { reaches[i] = 0; });
    // This leaves each bucket's end where its start was.
    each_member([&](int bar) { grouped[count_one(buckets + homes[bar])] = keys[bar]; });
    if (!*crowded) break;
    each_in_bucket([&](int bar, int start, int count) {
      const Key key = keys[bar], first = grouped[start];
      if (count <= SMALL_BUCKET || key == first) return;
      raise_to(reaches + start / SMALL_BUCKET, key > first ? key - first : first - key);
      if (count > MOST_COMPARED) count_one(overfull);
    });
    if (!*overfull) break;
    // Each large bucket is spread over as many as it has values. That narrows it at least fourfold, and usually parts
    // values that differ by a rounding at once.
    each_in_bucket([&](int bar, int start, int count) {
      const Key reach = count > SMALL_BUCKET ? reaches[start / SMALL_BUCKET] : 0;
      homes[bar] = start + (reach ? share_of(count, along(keys[bar] - grouped[start] + reach, 2 * reach)) : 0);
    });
    clear();
    barrier();
    each_member([&](int bar) { join(bar, homes[bar]); });
  }

  each_in_bucket([&](int bar, int start, int count) {
    const bool tied = count > SMALL_BUCKET && !reaches[start / SMALL_BUCKET];
    homes[bar] = 2 * start + 1 + (tied ? count : twice_below(grouped + start, count, keys[bar]));
  });
  const scalar whole = rank_divisor(members + others, out);
  each(size, [&](int bar) {
    out.values[bar] = keys[bar] == NO_KEY ? scalar(NOT_A_NUMBER) : scalar(homes[bar] + 2 * below) / whole;
  });
}
