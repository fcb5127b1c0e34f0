// What a target's sort orders: a present value, and whose it is.
#pragma once

struct alignas(2 * sizeof(scalar)) Entry {
  scalar value;
  int bar;
};
