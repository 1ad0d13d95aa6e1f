#include <ATen/Schema.h>

int generated() { return at::arity() + ${count}; }
