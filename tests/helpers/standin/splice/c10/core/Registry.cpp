#include <c10/core/Registry.h>

namespace c10 {
static int (*kernels[8])(int);
static int count;

void fail(const char* file, int line) { throw Error{file, line}; }

Registration::Registration(const char*, int (*kernel)(int)) {
  CHECK(count < 8);
  kernels[count++] = kernel;
}

int apply_policy(int x) {
  int (*volatile function)(int) = policy;
  return function(x);
}

int call_all(int x) {
  int sum = 1000 * count;
  for (int i = 0; i < count; i++) sum += kernels[i](x);
  return sum;
}
}
