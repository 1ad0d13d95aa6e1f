namespace at {
// As older compilers name the constants of braced lists, and a function's clone.
static const int even[] asm("._1") = {0, 2, 4, 6};
static const int odd[] asm("._2") = {1, 3, 5, 7};
static int evened(int x) asm("evened.part.7");
__attribute__((noinline)) static int evened(int x) { return x + even[x & 3]; }

int undeclared_helper(int x) {
  x = evened(x);
  x -= odd[x / 2 & 3];
  return x + 40;
}
}

// As libtorch_cpu has it, for torch.__config__.show().
__attribute__((visibility("default"))) const char* cxx_flags() {
  return " -fvisibility-inlines-hidden -Wall -O2 -fPIC";
}
