// The CPU: what every kind of kernel needs.
#pragma once

#define FN inline __attribute__((always_inline))
#define COLD inline __attribute__((noinline))
#define RARELY(condition) __builtin_expect(condition, 0)
#define ROLLED

constexpr double NOT_A_NUMBER = __builtin_nan("");
constexpr double INFINITE = __builtin_huge_val();

#include "chunk.h"

// Each thread calls the kernel once, and takes jobs until none is left. It shares its core with readers and writers,
// so fixed shares would wait for the slowest.
#define JOBS_KERNEL(attributes, ...)                                                                              \
  extern "C" attributes void kernel(const Chunk* shared, int team, long long* next_job) {                         \
    const Chunk chunk = *shared;                                                                                  \
    const long long jobs = (long long)chunk.items * chunk.tasks;                                                  \
    for (long long job; (job = __atomic_fetch_add(next_job, 1, __ATOMIC_RELAXED)) < jobs;) {                      \
      [[maybe_unused]] const int item = int(job % chunk.items), task = chunk.first_task + int(job / chunk.items); \
      __VA_ARGS__;                                                                                                \
    }                                                                                                             \
  }
