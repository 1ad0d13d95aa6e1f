#include <ATen/Math.h>
#include <ATen/Ops.h>
#include <ATen/Shapes.h>

#define NOINLINE __attribute__((noinline))

namespace at {
int limit = 50;
static int tickets = 100;
static thread_local int calls;
static const int primes[] = {2, 3, 5, 7, 11};

int scale(int x) { return x * 3; }

static int offset(int x) { return x + 7; }
NOINLINE static int twisted(int x) { return x * x + 1; }
int hidden_helper(int x) { return twisted(x) + offset(x); }
int scale_twice(int x) { return twisted(scale(scale(offset(x)))); }

int ticket() { return ++tickets; }
int peek() { return tickets; }
int lookup(int index) { return primes[index]; }
int per_thread() { return ++calls; }
int for_other_libraries(int x) { return rounded(x); }
int with_templates(int x) { return padded(x) + doubled(x) + next_id(); }

int classify(int x) {
  switch (x) {
    case 0: return ticket();
    case 1: return peek() + 1;
    case 2: return lookup(1);
    case 3: return scale(4);
    case 4: return per_thread();
    default: return -1;
  }
}

int checked(int x) {
  CHECK(x < limit);
  return x;
}

static int callback(int (*other)(...));
int (*volatile registered)(int (*)(...)) = callback;
static int callback(int (*other)(...)) { return (void*)other == (void*)callback ? 1 : 0; }
int is_own_callback() { return registered((int (*)(...))registered); }

static int relu(int x) { return x > 0 ? x + 1 : 0; }
static c10::Registration relu_op("aten::relu(int x) -> int", relu);
}
