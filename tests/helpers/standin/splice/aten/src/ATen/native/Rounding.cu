#include <ATen/Math.h>

__global__ void kernel(int* x) { *x = at::rounded(*x); }
