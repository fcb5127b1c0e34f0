// Ranks a cross-section by counting, at a fraction of the cost of a sort.
//
// `tally` ranks as many values as fit in a thread block's fast memory. A coarse histogram estimates their distribution.
// Interpolating in the histogram sends each value to a bucket, and there are as many buckets as values. Most values are
// therefore alone in their bucket, and a value is compared only with the others in it. Counts are exact, so the order
// in which threads arrive changes nothing.
//
// `rank_in_slices` handles wider cross-sections, by splitting them into slices that `tally` can take.
#pragma once
#include "groups.h"

// A bucket with more values than this is checked for whether they are all equal, as happens with ties.
constexpr int SMALL_BUCKET = 16;
constexpr Key NO_KEY = ~Key(0);

// Returns the sort key of x, or NO_KEY if x is not finite. Adding 0 turns -0 into 0.
FN Key member_key(scalar x) {
  const Key key = key_of(x + 0);
  return key > key_of(scalar(-INFINITE)) && key < key_of(scalar(INFINITE)) ? key : NO_KEY;
}

// Returns offset / span as a 32-bit fraction. The span is rounded up to a power of two, so its end maps to at least a
// half.
FN unsigned fraction_of(Key offset, Key span) {
  return unsigned(Key(offset << leading_zeros(span | 1)) >> (KEY_BITS - 32));
}
// Returns `count` times a 32-bit fraction, rounded down.
FN int share_of(int count, unsigned position) { return int((unsigned long long)position * unsigned(count) >> 32); }

// Returns the number that a doubled rank is divided by, or NaN if there are too few members.
FN scalar rank_divisor(int members, Result out) {
  return members < out.min_count ? scalar(NOT_A_NUMBER) : scalar(2 * members);
}

// Returns the most values that `tally` can rank in fast memory. launch_config.py requests enough for a whole time.
FN int max_tallied() { return (fast_bytes() - TALLY_FIXED_BYTES) / int(2 * sizeof(Key) + TALLY_BYTES_PER_VALUE); }

// Writes the rank of each of the `size` values of x. If they are only one slice of a time's members, `others` counts
// the members outside the slice, and `below` counts those of them that are smaller.
COLD void tally(int size, const scalar* x, Result out, char* array, int below = 0, int others = 0) {
  const int bin_bits = size > 4096 ? 10 : size > 1024 ? 9 : size > 64 ? 7 : 1, bins = 1 << bin_bits;
  // `keys` is in bar order, and `grouped` holds the same keys in bucket order. For each large bucket, at index start /
  // SMALL_BUCKET, `radii` holds the greatest distance of its keys from its first key.
  Key *const keys = reinterpret_cast<Key*>(fast_memory(array)), *const grouped = keys + size;
  Key* const radii = grouped + size + SMALL_BUCKET;
  // `bucket_of` holds each bar's bucket. `buckets` and the histogram `coarse` first hold counts, and then start
  // indices. A 0 precedes the first bucket.
  int* const bucket_of = reinterpret_cast<int*>(radii + size / SMALL_BUCKET + 1);
  int *const buckets = bucket_of + size + 1, *const coarse = buckets + size + 1;
  // Two flags: whether any bucket is large, and whether any has too many different values to compare them all.
  int *const crowded = coarse + bins + 1, *const overfull = crowded + 1;

  const auto clear = [&] { distribute(int(overfull - buckets) + 2, [&](int i) { buckets[i - 1] = 0; }); };
  const auto each_member = [&](auto body) { each(size, [&](int bar) { if (keys[bar] != NO_KEY) body(bar); }); };
  const auto each_in_bucket = [&](auto body) {
    each_member([&](int bar) {
      const int start = buckets[bucket_of[bar] - 1];
      body(bar, start, buckets[bucket_of[bar]] - start);
    });
  };
  const auto join = [&](int bar, int bucket) {
    if (RARELY(increment(buckets + (bucket_of[bar] = bucket)) == SMALL_BUCKET)) increment(crowded);
  };

  clear();
  Key low = NO_KEY, high = 0;
  distribute(size, [&](int bar) { return x[bar]; }, [&](int bar, scalar value) {
    const Key key = keys[bar] = member_key(value);
    low = key < low ? key : low;
    high = Key(key + 1) > high ? Key(key + 1) : high;
  });
  low = thread_block_min(low);
  high = ~thread_block_min(Key(~high)) - 1;
  const auto position = [&](int bar) { return fraction_of(keys[bar] - low, high - low); };

  each_member([&](int bar) { increment(coarse + (position(bar) >> (32 - bin_bits))); });
  const int members = exclusive_scan(bins + 1, coarse);
  each_member([&](int bar) {
    const int* const bin = coarse + (position(bar) >> (32 - bin_bits));
    join(bar, bin[0] + share_of(bin[1] - bin[0], position(bar) << bin_bits));
  });
  distribute(SMALL_BUCKET, [&](int i) { grouped[members + i] = NO_KEY; });

  for (;;) {
    exclusive_scan(members, buckets);
    distribute(size / SMALL_BUCKET + 1, [&](int i) { radii[i] = 0; });
    // Afterwards, `buckets` holds each bucket's end instead of its start.
    each_member([&](int bar) { grouped[increment(buckets + bucket_of[bar])] = keys[bar]; });
    if (!*crowded) break;
    each_in_bucket([&](int bar, int start, int count) {
      const Key key = keys[bar], first = grouped[start];
      if (count <= SMALL_BUCKET || key == first) return;
      store_max(radii + start / SMALL_BUCKET, key > first ? key - first : first - key);
      if (count > MAX_COMPARED) increment(overfull);
    });
    if (!*overfull) break;
    // Split each large bucket into as many buckets as it has values. That narrows its range at least fourfold, and
    // usually separates values that differ only by rounding in a single round.
    each_in_bucket([&](int bar, int start, int count) {
      const Key radius = count > SMALL_BUCKET ? radii[start / SMALL_BUCKET] : 0;
      bucket_of[bar] =
          start + (radius ? share_of(count, fraction_of(keys[bar] - grouped[start] + radius, 2 * radius)) : 0);
    });
    clear();
    barrier();
    each_member([&](int bar) { join(bar, bucket_of[bar]); });
  }

  // From here on, `bucket_of` holds twice each bar's average rank.
  each_in_bucket([&](int bar, int start, int count) {
    const bool tied = count > SMALL_BUCKET && !radii[start / SMALL_BUCKET];
    bucket_of[bar] = 2 * start + 1 + (tied ? count : twice_below(grouped + start, count, keys[bar]));
  });
  const scalar whole = rank_divisor(members + others, out);
  each(size, [&](int bar) {
    out.values[bar] = keys[bar] == NO_KEY ? scalar(NOT_A_NUMBER) : scalar(bucket_of[bar] + 2 * below) / whole;
  });
}

// A time that is too wide for fast memory is split by value into slices that fit. As in a sample sort, some of the
// values serve as dividers. A class is all values that equal one divider, or all that lie between two neighbouring
// dividers. A slice is a run of classes. There are few slices, so moving values to and from them accesses memory almost
// in order.

// With this many dividers per slice, about one class in ten million is too large for a slice. That time is then sorted
// instead.
constexpr int DIVIDERS_PER_SLICE = 16, MAX_DIVIDERS = 2048;

// The values of a tied slice are all equal, so it may have any size.
struct Slice { int end, tied; };

// Copies the members' values into `moved`, slice by slice, and returns the number of slices. Afterwards `indices` holds
// where each bar's value went, or `size` for a bar that is not a member.
FN int split_into_slices(int size, const scalar* x, char* memory, Slice* slices, scalar* moved, int* indices) {
  const int capacity = max_tallied();
  int count = 2;
  while (count < DIVIDERS_PER_SLICE * size / capacity && count < MAX_DIVIDERS && 4 * count < capacity) count *= 2;
  Key *const sample = reinterpret_cast<Key*>(memory), *const dividers = sample + count;
  // `classes` first holds each class's size, and then its slice. Odd classes equal a divider. The last class is for
  // bars that are not members, and its element ends up holding the number of slices. `next` holds each slice's next
  // free index.
  int *const classes = reinterpret_cast<int*>(dividers + count), *const next = classes + 2 * count;
  const int outside = 2 * count - 1;

  distribute(2 * count, [&](int i) { classes[i] = 0; });
  // The last divider is NO_KEY, so every search finds a divider.
  each(count, [&](int i) { sample[i] = i ? member_key(x[(long long)i * size / count]) : NO_KEY; });
  each(count, [&](int i) {
    int index = 0;
    for (int k = 0; k < count; k++) index += sample[k] < sample[i] || (sample[k] == sample[i] && k < i);
    dividers[index] = sample[i];
  });

  distribute(size, [&](int bar) { return x[bar]; }, [&](int bar, scalar value) {
    const Key key = member_key(value);
    int below = 0;
    for (int step = count / 2; step; step /= 2) below += dividers[below + step - 1] < key ? step : 0;
    increment(classes + (indices[bar] = key == NO_KEY ? outside : 2 * below + (dividers[below] == key)));
  });
  barrier();
  each(1, [&](int) {
    int slice = 0, start = 0, end = 0;
    next[0] = 0;
    slices[0] = {0, false};
    for (int i = 0; i < outside; i++) {
      const int own = classes[i];
      if (own && end > start && end + own - start > capacity) next[++slice] = start = end;
      if (own) {
        slices[slice] = {end + own, end == start && i % 2};
        end += own;
      }
      classes[i] = slice;
    }
    classes[outside] = slice + 1;
  });

  struct Bar { scalar value; int kind; };
  distribute(size, [&](int bar) { return Bar{x[bar], indices[bar]}; }, [&](int bar, Bar own) {
    if (own.kind == outside) indices[bar] = size;
    else moved[indices[bar] = increment(next + classes[own.kind])] = own.value;
  });
  const int slice_count = classes[outside];
  barrier();
  return slice_count;
}

// Ranks a wide time slice by slice. Returns false, with no rank written, if a slice is too large.
COLD bool rank_in_slices(int size, const scalar* x, Result out, Scratch scratch) {
  Slice* const slices = scratch.take<Slice>();
  scalar* const moved = scratch.take<scalar>();
  int* const indices = scratch.take<int>();
  const int count = split_into_slices(size, x, fast_memory(scratch.next), slices, moved, indices);
  const int members = slices[count - 1].end;
  for (int i = 0, start = 0; i < count; start = slices[i++].end) {
    const int own = slices[i].end - start;
    if (slices[i].tied) {
      const scalar rank = scalar(1 + 2 * start + own) / rank_divisor(members, out);
      distribute(own, [&](int index) { moved[start + index] = rank; });
    } else if (own <= max_tallied()) {
      tally(own, moved + start, {moved + start, out.min_count}, scratch.next, start, members - own);
    } else {
      barrier();
      return false;
    }
  }
  each(1, [&](int) { moved[size] = scalar(NOT_A_NUMBER); });
  distribute(size, [&](int bar) { return moved[indices[bar]]; },
             [&](int bar, scalar rank) { out.values[bar] = rank; });
  barrier();
  return true;
}

// Ranks a cross-section that has no groups. Returns false if it cannot, and the caller must then sort.
FN bool rank_by_counting(Row row, Scratch scratch, Column x, Result out) {
  // From 2^22 bars on, float32 cannot be relied on to hold a doubled rank exactly.
  if (!x.values || row.size >= 1 << 22) return false;
  if (row.size > max_tallied()) return rank_in_slices(row.size, x.values, out, scratch);
  tally(row.size, x.values, out, scratch.next);
  return true;
}
