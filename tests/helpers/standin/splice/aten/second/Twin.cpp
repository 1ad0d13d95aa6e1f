// Each Twin.cpp has a copy, as if compiled differently. The library keeps the first.
__attribute__((noinline)) inline int either(int x) { return x + 2; }
__attribute__((noinline)) static int in_the_second(int x) { return x * x; }
int second_twin(int x) { return either(in_the_second(x)); }
