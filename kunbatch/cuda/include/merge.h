// The GPU's sort, for team.h: a merge sort in which each thread finds its own stretch of a merge by a search along the
// merge path. Entries never leave their group's places, so their group is that of their place, and the whole row is
// sorted as one.
#pragma once

// Odd, so that neighbouring threads start in different banks.
constexpr int STRETCH = 11;

// Two sorted runs that lie side by side, from `left` and from `right`.
struct Merge {
  const Entry* from;
  int left, right, end;
  // Each place's group by where it starts, or null for one group; and what gives each run's places in the whole row.
  const int* firsts;
  int left_shift, right_shift;

  FN bool overtakes(int later, scalar x, int earlier, scalar y) const {
    return x < y && (!firsts || firsts[later + right_shift] <= earlier + left_shift);
  }

  // How far the left run has come when the output reaches `start`.
  FN int split(int start) const {
    return first_where(left + max(0, start - left - (end - right)), min(start, right), [&](int a) {
      const int b = right + start - a - 1;
      return overtakes(b, from[b].value, a, from[a].value);
    });
  }

  FN void fill_stretch(Entry* to, int start) const {
    int a = split(start), b = right + start - a;
    Entry x = from[min(a, end - 1)], y = from[min(b, end - 1)];
    UNROLL for (int i = 0; i < STRETCH; i++) {
      const bool second = b < end && (a >= right || overtakes(b, y.value, a, x.value));
      if (start + i < end) to[start + i] = second ? y : x;
      const Entry next = from[min(second ? ++b : ++a, end - 1)];
      if (second) y = next; else x = next;
    }
  }
};

// Of runs of `width` units, the two that a unit belongs to.
FN Merge merge_around(int unit, int width, int unit_size, const Entry* from, int count, const int* firsts, int shift) {
  const int left = (unit & -(2 * width)) * unit_size, run = width * unit_size;
  return {from, left, min(left + run, count), min(left + 2 * run, count), firsts, shift, shift};
}

// Sorts the entries at the start of shared memory, which are the row's from `shift` on. Gives the buffer's offset.
FN int sort_shared(int count, const int* firsts, int shift) {
  const int stretches = (count + STRETCH - 1) / STRETCH;
  Entry *from = shared_entries, *to = shared_entries + count;
  each(stretches, [&](int stretch) {
    const int start = stretch * STRETCH;
    Entry own[STRETCH];
    bool joined[STRETCH];
    UNROLL for (int i = 0; i < STRETCH; i++) {
      own[i] = start + i < count ? from[start + i] : Entry{};
      joined[i] = start + i < count && (!firsts || firsts[shift + start + i] < shift + start + i);
    }
    UNROLL for (int round = 0; round < STRETCH; round++)
      UNROLL for (int i = round % 2 + 1; i < STRETCH; i += 2)
        if (joined[i] && own[i].value < own[i - 1].value) {
          const Entry lower = own[i];
          own[i] = own[i - 1], own[i - 1] = lower;
        }
    UNROLL for (int i = 0; i < STRETCH; i++) if (start + i < count) from[start + i] = own[i];
  });

  for (int width = 1; width < stretches; width *= 2) {
    each(stretches, [&](int stretch) {
      merge_around(stretch, width, STRETCH, from, count, firsts, shift).fill_stretch(to, stretch * STRETCH);
    });
    Entry* const filled = to;
    to = from, from = filled;
  }
  return int(from - shared_entries);
}

// A row too wide for shared memory goes through it a piece at a time, so that global memory is only touched in order.
FN const Entry* sort_in_pieces(Entry* from, Entry* to, int count, const int* firsts) {
  const int piece = min(int(blockDim.x), fast_bytes() / int(2 * STRETCH * sizeof(Entry))) * STRETCH;
  const int pieces = (count + piece - 1) / piece;
  const auto bring = [&](int size, auto place) {
    share_out(size, [&](int i) { return from[place(i)]; }, [&](int i, Entry entry) { shared_entries[i] = entry; });
    barrier();
  };

  for (int start = 0; start < count; start += piece) {
    const int size = min(piece, count - start);
    bring(size, [&](int i) { return start + i; });
    const Entry* const sorted = shared_entries + sort_shared(size, firsts, start);
    each(size, [&](int i) { from[start + i] = sorted[i]; });
  }

  for (int width = 1; width < pieces; width *= 2) {
    const auto whole = [&](int unit) { return merge_around(unit, width, piece, from, count, firsts, 0); };
    // A piece's split waits in the first place that the piece will fill.
    each(pieces, [&](int unit) { to[unit * piece].bar = whole(unit).split(unit * piece); });
    for (int unit = 0; unit < pieces; unit++) {
      const Merge runs = whole(unit);
      const int start = unit * piece, size = min(piece, count - start), a = to[start].bar, b = runs.right + start - a;
      const int lefts = (start + size < runs.end ? to[start + size].bar : runs.right) - a;
      bring(size, [&](int i) { return i < lefts ? a + i : b + i - lefts; });
      const Merge part{shared_entries, 0, lefts, size, firsts, a, b - lefts};
      each((size + STRETCH - 1) / STRETCH, [&](int i) { part.fill_stretch(shared_entries + piece, i * STRETCH); });
      each(size, [&](int i) { to[start + i] = shared_entries[piece + i]; });
    }
    Entry* const filled = to;
    to = from, from = filled;
  }
  return from;
}

// Both buffers of a sort are in shared memory if they fit, and otherwise in the team's arrays.
FN Entry* sorting_room(int count, Entry* array) {
  return count <= fast_bytes() / int(2 * sizeof(Entry)) ? shared_entries : array;
}

// A stable sort of each group. `firsts` gives each place's group by where it starts, and is null for one group.
FN const Entry* sort_groups(Entry* entries, Entry* spare, int count, const int* firsts) {
  if (entries == shared_entries) return shared_entries + sort_shared(count, firsts, 0);
  return sort_in_pieces(entries, spare, count, firsts);
}
