// A time's ranks at any width. One that is too wide for a team's fast memory is cut by value into slices that fit.
//
// As in a sample sort, some of the values are dividers. A class is the values that equal a divider, or that lie between
// two, and a slice is a run of classes. Slices are few, so moves to them and back touch memory almost in order.
#pragma once
#include "tally.h"

// With so many for each slice, about one class in ten million is too large for one. The time is then sorted instead.
constexpr int DIVIDERS_PER_SLICE = 16, MOST_DIVIDERS = 2048;

// The values of a tied slice are all equal, so it may have any size.
struct Slice { int end, tied; };

// Moves the members' values to their slices, and leaves in `places` where each bar's went, or `size` if it has none.
// Gives the count of slices.
FN int cut_into_slices(int size, const scalar* x, char* room, Slice* slices, scalar* moved, int* places) {
  const int most = most_tallied();
  int count = 2;
  while (count < DIVIDERS_PER_SLICE * size / most && count < MOST_DIVIDERS && 4 * count < most) count *= 2;
  Key *const sample = reinterpret_cast<Key*>(room), *const dividers = sample + count;
  // Of each class, its size and then its slice; odd ones equal a divider, and the last is the bars that are not
  // members, which is then given the count of slices. After them, each slice's next place.
  int *const classes = reinterpret_cast<int*>(dividers + count), *const next = classes + 2 * count;
  const int outside = 2 * count - 1;

  share_out(2 * count, [&](int i) { classes[i] = 0; });
  // NO_KEY ends the dividers, so every search finds one.
  each(count, [&](int i) { sample[i] = i ? member_key(x[(long long)i * size / count]) : NO_KEY; });
  each(count, [&](int i) {
    int place = 0;
    for (int k = 0; k < count; k++) place += sample[k] < sample[i] || (sample[k] == sample[i] && k < i);
    dividers[place] = sample[i];
  });

  share_out(size, [&](int bar) { return x[bar]; }, [&](int bar, scalar value) {
    const Key key = member_key(value);
    int below = 0;
    for (int step = count / 2; step; step /= 2) below += dividers[below + step - 1] < key ? step : 0;
    count_one(classes + (places[bar] = key == NO_KEY ? outside : 2 * below + (dividers[below] == key)));
  });
  barrier();
  each(1, [&](int) {
    int slice = 0, start = 0, end = 0;
    next[0] = 0, slices[0] = {0, false};
    for (int i = 0; i < outside; i++) {
      const int own = classes[i];
      if (own && end > start && end + own - start > most) next[++slice] = start = end;
      if (own) slices[slice] = {end + own, end == start && i % 2}, end += own;
      classes[i] = slice;
    }
    classes[outside] = slice + 1;
  });

  struct Bar { scalar value; int kind; };
  share_out(size, [&](int bar) { return Bar{x[bar], places[bar]}; }, [&](int bar, Bar own) {
    if (own.kind == outside) places[bar] = size;
    else moved[places[bar] = count_one(next + classes[own.kind])] = own.value;
  });
  const int slice_count = classes[outside];
  barrier();
  return slice_count;
}

COLD bool rank_in_slices(int size, const scalar* x, Result out, Scratch scratch) {
  Slice* const slices = scratch.take<Slice>();
  scalar* const moved = scratch.take<scalar>();
  int* const places = scratch.take<int>();
  const int count = cut_into_slices(size, x, fast_room(scratch.next), slices, moved, places);
  const int members = slices[count - 1].end;
  for (int i = 0, start = 0; i < count; start = slices[i++].end) {
    const int own = slices[i].end - start;
    if (slices[i].tied) {
      const scalar rank = scalar(2 * start + 1 + own) / rank_divisor(members, out);
      share_out(own, [&](int place) { moved[start + place] = rank; });
    } else if (own <= most_tallied()) {
      tally(own, moved + start, {moved + start, out.needed}, scratch.next, start, members - own);
    } else {
      return barrier(), false;
    }
  }
  each(1, [&](int) { moved[size] = scalar(NOT_A_NUMBER); });
  share_out(size, [&](int bar) { return moved[places[bar]]; }, [&](int bar, scalar rank) { out.values[bar] = rank; });
  return barrier(), true;
}

// For a cross-section without groups. Says whether it has found the ranks.
FN bool rank_by_counting(Row row, Scratch scratch, Column x, Result out) {
  // Beyond this, float32 does not hold twice the count.
  if (!x.values || row.size >= 1 << 22) return false;
  if (row.size > most_tallied()) return rank_in_slices(row.size, x.values, out, scratch);
  return tally(row.size, x.values, out, scratch.next), true;
}
