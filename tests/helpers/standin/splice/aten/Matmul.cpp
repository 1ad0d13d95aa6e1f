extern "C" __attribute__((visibility("default")))
void cpu_mm(const float* a, const float* b, float* c, int n) {
  for (int cell = 0; cell < n * n; cell++) {
    c[cell] = 0;
    for (int k = 0; k < n; k++) c[cell] += a[cell / n * n + k] * b[k * n + cell % n];
  }
}
