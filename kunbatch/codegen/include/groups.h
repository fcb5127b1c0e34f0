// Holds a series' values group by group, and computes sums and other statistics of each group.
//
// Nearly everything here is inlined. Across calls, a GPU kernel would spill its many pointers to memory.
//
// All threads of a thread block run this code together. `each` divides a loop among them and ends at a barrier, and
// every thread repeats the code outside it. No result depends on the number of threads.
#pragma once
#include "pointwise.h"
#include "thread_block.h"

// The number of neighbouring values that a thread takes at once: a SIMD register's worth on the CPU, and 1 on the GPU.
constexpr int WIDTH = sizeof(real) / sizeof(scalar);
// The number of children of each node of a sum's tree. A run is the up to FAN members under one node.
constexpr int FAN = 16;
static_assert(FAN % WIDTH == 0);

// The lanes of a `real` or of a `wide`, as an array.
template <class T> struct LaneValues {
  T of[WIDTH];
};
FN LaneValues<double> lanes_of_wide(wide x) {
  LaneValues<double> lanes;
  store_wide(lanes.of, x);
  return lanes;
}
FN LaneValues<scalar> lanes_of_real(real x) {
  LaneValues<scalar> lanes;
  store(lanes.of, x);
  return lanes;
}

// Returns first, first + 1 and so on, one in each lane.
FN wide counting_from(int first) {
  double numbers[WIDTH];
  UNROLL for (int lane = 0; lane < WIDTH; lane++) numbers[lane] = lane;
  return load_wide(numbers) + double(first);
}

// Allocates arrays in the GPU's shared memory while it lasts, and otherwise among the work arrays. Pass it by value:
// whatever a copy takes is free again once the copy is gone.
struct Arena {
  Scratch scratch;
  int shared_left = IS_ONE_THREAD ? 0 : fast_bytes() & -16;

  template <class T> FN bool has_shared(int count) const { return count <= shared_left / int(sizeof(T)); }
  // `count` must not exceed the length of a work array.
  template <class T> FN T* take(int count) {
    if (IS_ONE_THREAD || !has_shared<T>(count)) return scratch.take<T>();
    shared_left -= (count * int(sizeof(T)) + 15) & -16;
    return reinterpret_cast<T*>(fast_memory(nullptr) + shared_left);
  }
};

// A float64 value for each member. Reading WIDTH values at once may read past the last member.
class Values {
  double* data = nullptr;

  // The GPU skips a place after every FAN values, so that threads that each take a run use different memory banks.
  FN static int place_of(int member) { return IS_ONE_THREAD ? member : member + unsigned(member) / FAN; }

 public:
  Values() = default;
  FN Values(Arena& arena, int size) : data(arena.take<double>(place_of(size))) {}
  FN double& at(int member) const { return data[place_of(member)]; }
  FN wide operator[](int member) const { return load_wide(&at(member)); }
  // Stores the lanes of x, but no more than `count` of them.
  FN void store(int member, wide x, int count) const {
    if (WIDTH == 1 || count >= WIDTH) return store_wide(&at(member), x);
    const auto lanes = lanes_of_wide(x);
    for (int lane = 0; lane < count; lane++) at(member + lane) = lanes.of[lane];
  }
};

// The groups of one time. Members are numbered by group and then by symbol, and a group may have no members.
//
// A term is a function of a member and its group. It returns a `wide`, with the values of WIDTH members from that one.
struct Groups {
  // The numbers of members, groups and runs, and the number of members of the largest group.
  int size, count, runs, largest;
  // Without a grouping, the arrays below are not needed.
  bool is_grouped = false;
  // Each group's first member and first run, followed by the totals, and each run's group.
  const int *firsts = nullptr, *first_runs = nullptr, *run_groups = nullptr;

  FN explicit Groups(int size) : size(size), count(1), runs(runs_in(size)), largest(size) {}
  FN static int runs_in(int members) { return (members + FAN - 1) / FAN; }

  FN int first(int group) const { return is_grouped ? firsts[group] : group * size; }
  FN int first_run(int group) const { return is_grouped ? first_runs[group] : group * runs; }
  FN int members(int group) const { return first(group + 1) - first(group); }

  // Sets each member's value to a term.
  template <class Term> FN void assign(Values to, Term term) const {
    // All of a batch's terms come before its stores, so that the compiler can load what the terms share only once.
    constexpr int BATCH = IS_ONE_THREAD ? FAN : FAN / 2;
    each(runs * (FAN / BATCH), [&](int part) {
      // The first batches of all the runs come before the second batches.
      const int skipped = part < runs ? 0 : BATCH;
      const Run own = run(skipped ? part - runs : part);
      const int start = own.start + skipped, left = own.left - skipped;
      if (left <= 0) return;
      wide terms[BATCH / WIDTH];
      UNROLL for (int step = 0; step < BATCH; step += WIDTH)
        terms[step / WIDTH] = term(start + (step < left ? step : 0), own.group);
      UNROLL for (int step = 0; step < BATCH; step += WIDTH)
        if (step < left) to.store(start + step, terms[step / WIDTH], left - step);
    });
  }

  // Folds a term over each group, and returns an array of finish(the total, the group). Each group has its own tree,
  // which starts at its first member, so other groups have no effect on the rounding.
  template <class Term, class Fold, class Finish>
  FN const double* reduce(Arena& arena, Term term, double neutral, Fold fold, Finish finish) const {
    double* const results = arena.take<double>(count);
    Arena temporary = arena;
    const Values totals(temporary, runs);
    // The same tree is far quicker in registers, because all other warps wait while one folds the upper levels.
    const bool is_in_registers = !is_grouped && runs <= max_leaves_in_registers();
    double leaf = neutral;
    distribute(runs, [&](int number) {
      const Run own = run(number);
      // A constant length spares the CPU a test for each member. On the GPU it would make the threads diverge.
      if (IS_ONE_THREAD && own.left >= FAN) leaf = fold_run({own.group, own.start, FAN}, term, fold);
      else leaf = fold_run(own, term, fold);
      if (!is_in_registers) totals.at(number) = leaf;
    });
    if (is_in_registers) {
      const double total = fold_in_registers(runs, leaf, neutral, fold);
      each(1, [&](int) { results[0] = runs ? finish(total, 0) : NOT_A_NUMBER; });
      return results;
    }

    barrier();
    each_team(count, runs_in(largest), [&](const Team& team, int group) {
      const int start = first_run(group), end = first_run(group + 1);
      fold_totals(team, totals, start, end, fold);
      if (team.index == 0) results[group] = start < end ? finish(totals.at(start), group) : NOT_A_NUMBER;
    });
    return results;
  }
  template <class Term, class Finish> FN const double* sum(Arena& arena, Term term, Finish finish) const {
    return reduce(arena, term, -0.0, [](double a, double b) { return a + b; }, finish);
  }
  template <class Term> FN const double* sum(Arena& arena, Term term) const {
    return sum(arena, term, [](double total, int) { return total; });
  }
  template <class Term> FN const double* least(Arena& arena, Term term) const {
    const auto lesser = [](double a, double b) { return b < a ? b : a; };
    return reduce(arena, term, INFINITE, lesser, [](double x, int) { return x; });
  }

 private:
  // A run's group, its first member, and the number of the group's members from that one on.
  struct Run { int group, start, left; };

  FN Run run(int number) const {
    const int group = is_grouped ? run_groups[number] : 0;
    const int start = first(group) + (number - first_run(group)) * FAN;
    return {group, start, first(group + 1) - start};
  }

  template <class Term, class Fold> FN static double fold_run(Run run, Term term, Fold fold) {
    double total = 0;
    UNROLL for (int step = 0; step < FAN; step += WIDTH) {
      // Past the end of a short run, the first member is read again. With no branch, the GPU overlaps all the loads.
      const auto terms = lanes_of_wide(term(run.start + (step < run.left ? step : 0), run.group));
      UNROLL for (int lane = 0; lane < WIDTH; lane++)
        if (step + lane == 0) total = terms.of[0];
        else if (step + lane < run.left) total = fold(total, terms.of[lane]);
    }
    return total;
  }

  // Folds the totals of one group's runs in place, level by level, and leaves the root in the first.
  template <class Fold> FN static void fold_totals(const Team& team, Values totals, int start, int end, Fold fold) {
    ROLLED for (int stride = 1; stride < end - start; stride *= FAN) {
      const int shift = lowest_bit(stride);
      ROLLED for (int node = start + team.index * stride * FAN; node < end; node += team.size * stride * FAN) {
        const int left = (end - node + stride - 1) >> shift, children = left < FAN ? left : FAN;
        double total = totals.at(node);
        UNROLL_FEW for (int child = 1; child < children; child++) total = fold(total, totals.at(node + child * stride));
        totals.at(node) = total;
      }
      team.wait();
    }
  }
};
