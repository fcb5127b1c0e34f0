// The CPU's basic macros, and the job loop that is the entry point of every CPU kernel.
#pragma once

// FN is always inlined, and COLD never. ROLLED marks a loop that the GPU's compiler must not unroll.
#define FN inline __attribute__((always_inline))
// This marks a lambda that is always inlined. GCC would otherwise delete the call of one that only prefetches.
#define INLINED __attribute__((always_inline))
#define COLD inline __attribute__((noinline))
#define RARELY(condition) __builtin_expect(condition, 0)
#define UNROLL _Pragma("GCC unroll 32")
#define ROLLED

constexpr double NOT_A_NUMBER = __builtin_nan("");
constexpr double INFINITE = __builtin_huge_val();

// Loads a value that no kernel changes.
FN long long load_constant(const long long* from) { return *from; }

#include "chunk.h"

// Returns how many jobs a thread takes at once. Taking a job from a counter that many threads share can last longer
// than a small job does, as with the blocks of a long window. Each thread still comes back many times.
FN long long jobs_at_once(long long jobs, int threads, int most) {
  const long long share = jobs / (8 * (threads > 1 ? threads : 1));
  return share < 1 ? 1 : share < most ? share : most;
}

// Defines the kernel. Each thread calls it once, and takes up to `most_at_once` jobs at a time until none is left. The
// threads share their cores with readers and writers, so with fixed shares they would all wait for the slowest.
#define BATCHED_JOBS_KERNEL(most_at_once, attributes, ...)                                                          \
  extern "C" attributes void kernel(const Chunk* shared, int thread_block, long long* next_job) {                   \
    const Chunk chunk = *shared;                                                                                    \
    const long long jobs = (long long)chunk.items * chunk.tasks;                                                    \
    const long long at_once = jobs_at_once(jobs, chunk.thread_blocks, most_at_once);                                \
    for (long long first; (first = __atomic_fetch_add(next_job, at_once, __ATOMIC_RELAXED)) < jobs;)                \
      for (long long job = first; job < first + at_once && job < jobs; job++) {                                     \
        [[maybe_unused]] const int item = int(job % chunk.items), task = chunk.first_task + int(job / chunk.items); \
        __VA_ARGS__;                                                                                                \
      }                                                                                                             \
  }
#define JOBS_KERNEL(attributes, ...) BATCHED_JOBS_KERNEL(1, attributes, __VA_ARGS__)
