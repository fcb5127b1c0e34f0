// The CPU: what every kind of kernel needs.
#pragma once

#define FN inline __attribute__((always_inline))
#define COLD inline __attribute__((noinline))

constexpr double NOT_A_NUMBER = __builtin_nan("");
constexpr double INFINITE = __builtin_huge_val();

#include "chunk.h"
