namespace at {
namespace CPU_CAPABILITY {
int kernel(int x) {
#ifdef CPU_CAPABILITY_AVX2
  x += 200;
#endif
  return x * 5;
}
}
}
