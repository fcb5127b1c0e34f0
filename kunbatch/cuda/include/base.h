// The GPU: what every kind of kernel needs.
#pragma once

#define FN __device__ __forceinline__
#define COLD __device__ __noinline__
#define UNROLL _Pragma("unroll")

#define NOT_A_NUMBER __longlong_as_double(0x7ff8000000000000)
#define INFINITE __longlong_as_double(0x7ff0000000000000)

#include "chunk.h"
