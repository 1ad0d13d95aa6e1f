#include <cstdio>

namespace at { int observe(int* out, bool has_avx2); }

int main() {
  int values[64];
  int count = at::observe(values, __builtin_cpu_supports("avx2"));
  for (int i = 0; i < count; i++) std::printf("%d ", values[i]);
}
