#include <ATen/Shapes.h>

namespace at {
Box make_box() { return {4, 5}; }
int Shape::corners() const { return 0; }
int Shape::sides() const { return 1; }
int Square::corners() const { return 4; }

const Shape& a_square() {
  static Square square;
  return square;
}
}
