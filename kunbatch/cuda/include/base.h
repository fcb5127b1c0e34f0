// The GPU: what every kind of kernel needs.
#pragma once

#define FN __device__ __forceinline__
#define COLD __device__ __noinline__
#define RARELY(condition) __builtin_expect(condition, 0)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000)
#define INFINITE __longlong_as_double(0x7ff0000000000000)

#include "chunk.h"

// A block is a team.
#define JOBS_KERNEL(bounds, ...)                                                                      \
  extern "C" __global__ void bounds kernel(const __grid_constant__ Chunk chunk) {                     \
    for (long long job = blockIdx.x; job < (long long)chunk.items * chunk.tasks; job += chunk.teams) { \
      const int item = int(job % chunk.items), task = chunk.first_task + int(job / chunk.items);      \
      __VA_ARGS__;                                                                                    \
    }                                                                                                 \
  }
