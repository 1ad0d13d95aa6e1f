// Each Twin.cpp has a copy, as if compiled differently. The library keeps the first.
__attribute__((noinline)) inline int either(int x) { return x + 1; }
__attribute__((noinline)) static int in_the_first(int x) { return x * x; }
int first_twin(int x) { return either(in_the_first(x)); }
