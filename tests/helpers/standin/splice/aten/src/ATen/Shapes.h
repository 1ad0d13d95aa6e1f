#pragma once
#include <c10/core/Registry.h>

namespace at {
struct Box { int width; int height; };
API Box make_box();

struct API Shape {
  virtual int corners() const;
  virtual int sides() const;
};
struct API Square : Shape {
  int corners() const override;
};
API const Shape& a_square();

constexpr int kMargin = 3;
template <typename T> __attribute__((noinline)) T padded(T x) { return x + kMargin; }
inline int doubled(int x) { return 2 * x; }
inline int get_width() { return 21; }
#define GET(name) get_##name()
struct Span {
  const int* first;
  const int* begin() const { return first; }
  const int* end() const { return first + 3; }
};
inline int next_id() { static int id = 10; return id++; }
}
