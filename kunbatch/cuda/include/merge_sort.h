// The GPU's merge sort, which thread_block.h includes.
//
// Each thread finds its own part of a merge by a binary search along the merge path. An entry never leaves its group's
// range of indices, so its index identifies its group, and all groups are sorted in one pass over the array.
#pragma once

// The number of entries that a thread merges. It is odd, so that neighbouring threads start in different memory banks.
constexpr int PER_THREAD = 11;

// A merge of two sorted runs that lie side by side: [left, right) and [right, end).
struct Merge {
  const Entry* from;
  int left, right, end;
  // `firsts` is as for sort_groups. Adding a run's shift to an index in `from` yields the index in the whole array.
  const int* firsts;
  int left_shift, right_shift;

  // Returns whether x, from the right run, must precede y, from the left run: it is smaller, and in the same group.
  FN bool overtakes(int later, scalar x, int earlier, scalar y) const {
    return x < y && (!firsts || firsts[later + right_shift] <= earlier + left_shift);
  }

  // Returns the left run's next index at the moment when the merge writes the output index `start`.
  FN int split(int start) const {
    return first_where(left + max(0, start - left - (end - right)), min(start, right), [&](int a) {
      const int b = right + start - a - 1;
      return overtakes(b, from[b].value, a, from[a].value);
    });
  }

  FN void write_part(Entry* to, int start) const {
    int a = split(start), b = right + start - a;
    Entry x = from[min(a, end - 1)], y = from[min(b, end - 1)];
    UNROLL for (int i = 0; i < PER_THREAD; i++) {
      const bool second = b < end && (a >= right || overtakes(b, y.value, a, x.value));
      if (start + i < end) to[start + i] = second ? y : x;
      const Entry next = from[min(second ? ++b : ++a, end - 1)];
      if (second) y = next; else x = next;
    }
  }
};

// Returns the merge that a unit belongs to, when each run is `width` units of `unit_size` entries.
FN Merge merge_around(int unit, int width, int unit_size, const Entry* from, int count, const int* firsts, int shift) {
  const int left = (unit & -(2 * width)) * unit_size, run = width * unit_size;
  return {from, left, min(left + run, count), min(left + 2 * run, count), firsts, shift, shift};
}

// Sorts the entries at the start of shared memory, which come from index `shift` of the whole array. Returns the offset
// in shared memory at which the sorted entries start.
FN int sort_shared(int count, const int* firsts, int shift) {
  const int parts = (count + PER_THREAD - 1) / PER_THREAD;
  Entry *from = shared_entries, *to = shared_entries + count;
  each(parts, [&](int part) {
    const int start = part * PER_THREAD;
    Entry own[PER_THREAD];
    bool joined[PER_THREAD];
    UNROLL for (int i = 0; i < PER_THREAD; i++) {
      own[i] = start + i < count ? from[start + i] : Entry{};
      joined[i] = start + i < count && (!firsts || firsts[shift + start + i] < shift + start + i);
    }
    UNROLL for (int round = 0; round < PER_THREAD; round++)
      UNROLL for (int i = round % 2 + 1; i < PER_THREAD; i += 2)
        if (joined[i] && own[i].value < own[i - 1].value) {
          const Entry lower = own[i];
          own[i] = own[i - 1];
          own[i - 1] = lower;
        }
    UNROLL for (int i = 0; i < PER_THREAD; i++) if (start + i < count) from[start + i] = own[i];
  });

  for (int width = 1; width < parts; width *= 2) {
    each(parts, [&](int part) {
      merge_around(part, width, PER_THREAD, from, count, firsts, shift).write_part(to, part * PER_THREAD);
    });
    Entry* const filled = to;
    to = from;
    from = filled;
  }
  return int(from - shared_entries);
}

// Sorts an array that is too large for shared memory. It passes through shared memory a segment at a time, so that
// global memory is accessed only in order.
FN const Entry* sort_in_segments(Entry* from, Entry* to, int count, const int* firsts) {
  const int segment = min(int(blockDim.x), fast_bytes() / int(2 * PER_THREAD * sizeof(Entry))) * PER_THREAD;
  const int segments = (count + segment - 1) / segment;
  const auto load_shared = [&](int size, auto index) {
    distribute(size, [&](int i) { return from[index(i)]; }, [&](int i, Entry entry) { shared_entries[i] = entry; });
    barrier();
  };

  for (int start = 0; start < count; start += segment) {
    const int size = min(segment, count - start);
    load_shared(size, [&](int i) { return start + i; });
    const Entry* const sorted = shared_entries + sort_shared(size, firsts, start);
    each(size, [&](int i) { from[start + i] = sorted[i]; });
  }

  for (int width = 1; width < segments; width *= 2) {
    const auto whole = [&](int unit) { return merge_around(unit, width, segment, from, count, firsts, 0); };
    // Each segment's split point is stored for the moment in the first entry that the segment will fill.
    each(segments, [&](int unit) { to[unit * segment].bar = whole(unit).split(unit * segment); });
    for (int unit = 0; unit < segments; unit++) {
      const Merge runs = whole(unit);
      const int start = unit * segment, size = min(segment, count - start);
      const int a = to[start].bar, b = runs.right + start - a;
      const int from_left = (start + size < runs.end ? to[start + size].bar : runs.right) - a;
      load_shared(size, [&](int i) { return i < from_left ? a + i : b + i - from_left; });
      const Merge merge{shared_entries, 0, from_left, size, firsts, a, b - from_left};
      each((size + PER_THREAD - 1) / PER_THREAD,
           [&](int i) { merge.write_part(shared_entries + segment, i * PER_THREAD); });
      each(size, [&](int i) { to[start + i] = shared_entries[segment + i]; });
    }
    Entry* const filled = to;
    to = from;
    from = filled;
  }
  return from;
}

// Returns where to put the entries to sort: in shared memory if both buffers of the sort fit there, and otherwise in
// `array`.
FN Entry* sort_buffer(int count, Entry* array) {
  return count <= fast_bytes() / int(2 * sizeof(Entry)) ? shared_entries : array;
}

// Sorts each group stably, and returns the sorted entries. For each index, `firsts` holds the index at which its group
// starts. It is null if there is only one group.
FN const Entry* sort_groups(Entry* entries, Entry* spare, int count, const int* firsts) {
  if (entries == shared_entries) return shared_entries + sort_shared(count, firsts, 0);
  return sort_in_segments(entries, spare, count, firsts);
}
