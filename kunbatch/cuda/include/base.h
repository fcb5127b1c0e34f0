// The GPU's basic macros, and the job loop that is the entry point of all GPU kernels but the cell kernels.
#pragma once

// FN is always inlined, and COLD never. ROLLED marks a loop that must not be unrolled.
#define FN __device__ __forceinline__
// The CPU marks some lambdas with this. NVRTC inlines them anyway.
#define INLINED
#define COLD __device__ __noinline__
#define RARELY(condition) __builtin_expect(condition, 0)
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000)
#define INFINITE __longlong_as_double(0x7ff0000000000000)

// Loads a value that no kernel changes, so the load need not wait for earlier stores.
FN long long load_constant(const long long* from) { return __ldg(from); }

#include "chunk.h"

// Defines the kernel. The thread blocks take the jobs in turn.
#define JOBS_KERNEL(bounds, ...)                                                                               \
  extern "C" __global__ void bounds kernel(const __grid_constant__ Chunk chunk) {                              \
    for (long long job = blockIdx.x; job < (long long)chunk.items * chunk.tasks; job += chunk.thread_blocks) { \
      const int item = int(job % chunk.items), task = chunk.first_task + int(job / chunk.items);               \
      __VA_ARGS__;                                                                                             \
    }                                                                                                          \
  }
