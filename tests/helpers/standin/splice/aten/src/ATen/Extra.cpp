namespace at {
int undeclared_helper(int x) { return x + 40; }

#ifdef USE_EXTRA
int extra() { return 1; }
#endif
}

// As libtorch_cpu has it, for torch.__config__.show().
__attribute__((visibility("default"))) const char* cxx_flags() {
  return " -fvisibility-inlines-hidden -Wall -O2 -fPIC";
}
