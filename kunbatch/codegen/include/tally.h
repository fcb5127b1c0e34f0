// Ranks a cross-section by counting, at a fraction of the cost of a sort.
//
// `tally` ranks as many values as fit in a thread block's fast memory. A coarse histogram estimates their distribution.
// Interpolating in the histogram sends each value to a bucket, and there are as many buckets as values. Most values are
// therefore alone in their bucket, and a value is compared only with the others in it. Counts are exact, so the order
// in which threads arrive changes nothing.
//
// `rank_in_slices` handles wider cross-sections, by splitting them into slices that `tally` can take.
#pragma once
#include "row.h"

// A bucket with more values than this is checked for whether they are all equal, as happens with ties.
constexpr int SMALL_BUCKET = 16;
constexpr Key NO_KEY = ~Key(0);

// Returns the sort key of x, or NO_KEY if x is not finite. Adding 0 turns -0 into 0.
FN Key member_key(scalar x) {
  const Key key = key_of(x + 0);
  const Key lowest = key_of(scalar(-INFINITE)) + 1;
  // A branch here would keep the CPU's loops from compiling to SIMD.
  return key | -Key(Key(key - lowest) >= Key(key_of(scalar(INFINITE)) - lowest));
}

// Returns offset / span as a 32-bit fraction. The span is rounded up to a power of two, so its end maps to at least a
// half.
FN unsigned fraction_of(Key offset, Key span) {
  return unsigned(Key(offset << leading_zeros(span | 1)) >> (KEY_BITS - 32));
}

// Returns the number that a doubled rank is divided by, or NaN if there are too few members.
FN scalar rank_divisor(int members, Result out) {
  return members < out.min_count ? scalar(NOT_A_NUMBER) : scalar(2 * members);
}

// Two numbers below 2^16 in one word, so that one access to memory or one register serves for both.
FN unsigned packed(unsigned high, unsigned low) { return high << 16 | low; }
constexpr unsigned NO_WORD = ~0u;
FN int high_of(unsigned word) { return word >> 16; }
FN int low_of(unsigned word) { return word & 0xffff; }

// Replaces each count by a word of its start and its count, and returns the sum of the counts.
FN int to_ranges(int size, unsigned* counts) {
  return exclusive_scan(size, counts, [](unsigned start, unsigned count) { return packed(start, count); });
}

// Returns the most values that `tally` can rank. launch_config.py requests enough fast memory for a whole time.
FN int max_tallied(bool is_grouped = false) {
  const int value_bytes = 2 * sizeof(Key) + TALLY_BYTES_PER_VALUE + (is_grouped ? sizeof(unsigned) : 0);
  const int fitting = (fast_bytes() - TALLY_FIXED_BYTES) / value_bytes;
  return fitting < 0xffff ? fitting : 0xffff;
}

// On the CPU, stores the keys of all but the last few values, sets as many counts to 0, and returns how many that is.
// `low` and `high` take in the smallest key, and the largest plus 1. Each lane has its own, so this compiles to SIMD.
COLD int fill_keys_in_lanes(int size, const scalar* __restrict x, Key* __restrict keys, unsigned* __restrict counts,
                            Key& low, Key& high) {
  constexpr int LANES = 8;
  Key lows[LANES], highs[LANES] = {};
  for (Key& own : lows) own = NO_KEY;
  const int filled = size / LANES * LANES;
  for (int start = 0; start < filled; start += LANES) {
    for (int lane = 0; lane < LANES; lane++) {
      const Key key = keys[start + lane] = member_key(x[start + lane]);
      lows[lane] = key < lows[lane] ? key : lows[lane];
      highs[lane] = Key(key + 1) > highs[lane] ? Key(key + 1) : highs[lane];
      counts[start + lane] = 0;
    }
  }
  for (int lane = 0; lane < LANES; lane++) {
    low = lows[lane] < low ? lows[lane] : low;
    high = highs[lane] > high ? highs[lane] : high;
  }
  return filled;
}

// Writes the rank of each of the `size` values of x.
//
// If GROUPED, `starts` tells each value's group, as in row.h. Each group then has its own range of the buckets. If the
// values are only one slice of a time's members, `others` counts the members outside the slice, and `below` counts
// those of them that are smaller.
template <bool GROUPED>
FN void tally(int size, const scalar* x, const scalar* starts, Result out, char* array, int below, int others) {
  const int bin_bits = size > 4096 ? 10 : size > 1024 ? 9 : size > 64 ? 7 : 1, bins = 1 << bin_bits;
  // `keys` is in bar order, and `arranged` holds the same keys in bucket order. For each large bucket, at index start /
  // SMALL_BUCKET, `radii` holds the greatest distance of its keys from its first key.
  Key *const keys = reinterpret_cast<Key*>(fast_memory(array)), *const arranged = keys + size;
  Key* const radii = arranged + size;
  // A bar's word first holds its bucket and its index in the bucket, and then the bucket's range.
  unsigned* const words = reinterpret_cast<unsigned*>(radii + size / SMALL_BUCKET + 1);
  // These three first hold counts, and then ranges. `groups` is no longer needed once `arranged` is filled.
  unsigned *const buckets = words + size, *const coarse = buckets + size;
  unsigned* const groups = reinterpret_cast<unsigned*>(arranged);
  // Each bar's group, and later that group's range.
  unsigned* const group_words = coarse + bins;

  distribute(bins, [&](int bin) { coarse[bin] = 0; });
  Key low = NO_KEY, high = 0;
  struct Bar { scalar value, start; };
  int filled = 0;
  if constexpr (IS_ONE_THREAD && !GROUPED) filled = fill_keys_in_lanes(size, x, keys, buckets, low, high);
  distribute(size - filled, [&](int i) { return Bar{x[filled + i], GROUPED ? starts[i] : 0}; }, [&](int i, Bar own) {
    const int bar = filled + i;
    const Key key = keys[bar] = own.start >= 0 ? member_key(own.value) : NO_KEY;
    low = key < low ? key : low;
    high = Key(key + 1) > high ? Key(key + 1) : high;
    buckets[bar] = 0;
    if (!GROUPED) return;
    groups[bar] = 0;
    group_words[bar] = own.start >= 0 ? int(own.start) : 0;
  });
  low = thread_block_min(low);
  high = ~thread_block_min(Key(~high)) - 1;
  const auto position = [&](Key key) { return fraction_of(key - low, high - low); };
  const auto key_of_bar = [&](int bar) { return keys[bar]; };

  each(size, key_of_bar, [&](int bar, Key key) {
    if (key == NO_KEY) return;
    increment(coarse + (position(key) >> (32 - bin_bits)));
    if (GROUPED) increment(groups + group_words[bar]);
  });
  const int members = to_ranges(bins, coarse);
  if (GROUPED) to_ranges(size, groups);

  // A bar that is not a member gets the word NO_WORD.
  bool is_crowded = false;
  const auto join = [&](int bar, int bucket) {
    const int index = bucket < 0 ? 0 : increment(buckets + bucket);
    is_crowded |= index == SMALL_BUCKET;
    words[bar] = bucket < 0 ? NO_WORD : packed(bucket, index);
  };
  const unsigned fraction_per_member = members ? ~0u / members : 0;
  distribute(size, [&](int bar) {
    const Key key = keys[bar];
    const unsigned bin = coarse[position(key) >> (32 - bin_bits)];
    int bucket = high_of(bin) + share_of(low_of(bin), position(key) << bin_bits);
    if (GROUPED) {
      const unsigned group = group_words[bar] = groups[group_words[bar]];
      bucket = high_of(group) + share_of(low_of(group), bucket * fraction_per_member);
    }
    return key == NO_KEY ? -1 : bucket;
  }, join);

  // From here on, the range of a bar that is not a member is empty.
  const auto radius_of = [&](unsigned range) -> Key& { return radii[high_of(range) / SMALL_BUCKET]; };
  for (;;) {
    is_crowded = thread_block_any(is_crowded);
    to_ranges(members, buckets);
    if (is_crowded) distribute(size / SMALL_BUCKET + 1, [&](int i) { radii[i] = 0; });
    struct Placed { unsigned range, index; };
    each(size, [&](int bar) {
      const unsigned word = words[bar];
      return Placed{word == NO_WORD ? 0 : buckets[high_of(word)], unsigned(low_of(word))};
    }, [&](int bar, Placed own) {
      words[bar] = own.range;
      if (own.range) arranged[high_of(own.range) + own.index] = keys[bar];
    });
    if (!is_crowded) break;

    // A bucket is overfull if it has too many different values to compare them all.
    bool is_overfull = false;
    distribute(size, [&](int bar) {
      const unsigned range = words[bar];
      if (low_of(range) <= SMALL_BUCKET) return;
      const Key key = keys[bar], first = arranged[high_of(range)];
      if (key == first) return;
      store_max(&radius_of(range), key > first ? key - first : first - key);
      is_overfull |= low_of(range) > MAX_COMPARED;
    });
    if (!thread_block_any(is_overfull)) break;

    // Split each large bucket into as many buckets as it has values. That narrows its range at least fourfold, and
    // usually separates values that differ only by rounding in a single round.
    each(members, [&](int i) { buckets[i] = 0; });
    is_crowded = false;
    distribute(size, [&](int bar) {
      const unsigned range = words[bar];
      const Key radius = low_of(range) > SMALL_BUCKET ? radius_of(range) : 0;
      const unsigned fraction = radius ? fraction_of(keys[bar] - arranged[high_of(range)] + radius, 2 * radius) : 0;
      join(bar, range ? high_of(range) + share_of(low_of(range), fraction) : -1);
    });
  }

  const scalar whole = rank_divisor(members + others, out), inverse = 1 / whole;
  each(size, [&](int bar) { return words[bar]; }, [&](int bar, unsigned range) {
    const int start = high_of(range), count = low_of(range);
    const bool is_tied = count > SMALL_BUCKET && !radius_of(range);
    const int twice = 2 * start + 1 + (is_tied ? count : twice_below(arranged + start, count, keys[bar]));
    const unsigned group = GROUPED ? group_words[bar] : 0;
    const scalar rank = GROUPED ? scalar(twice - 2 * high_of(group)) / rank_divisor(low_of(group), out)
                                : quotient(scalar(twice + 2 * below), whole, inverse);
    out.values[bar] = count ? rank : scalar(NOT_A_NUMBER);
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
      tally<false>(own, moved + start, nullptr, {moved + start, out.min_count}, scratch.next, start, members - own);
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

// Ranks a cross-section. Returns false if it cannot, and the caller must then sort.
FN bool rank_by_counting(const Arguments& arguments, Scratch scratch, Result out) {
  const int size = arguments.row.size;
  const bool is_grouped = arguments.is_grouped();
  const scalar* const x = arguments.series[0].values;
  // From 2^22 bars on, float32 cannot be relied on to hold a doubled rank exactly.
  if (!arguments.series[0].is_stored || size >= 1 << 22) return false;
  if (size > max_tallied(is_grouped)) return !is_grouped && rank_in_slices(size, x, out, scratch);
  if (is_grouped) tally<true>(size, x, arguments.start.values, out, scratch.next, 0, 0);
  else tally<false>(size, x, nullptr, out, scratch.next, 0, 0);
  return true;
}
