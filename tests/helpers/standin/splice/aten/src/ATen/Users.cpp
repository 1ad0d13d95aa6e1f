#include <initializer_list>

#include <ATen/Ops.h>
#include <ATen/Shapes.h>

int second_twin(int x);

namespace at {
int undeclared_helper(int x);
namespace DEFAULT { int kernel(int x); }
namespace AVX2 { int kernel(int x); }

static int guarded(int x) {
  try {
    return checked(x);
  } catch (const c10::Error&) {
    return -1;
  }
}

API int observe(int* out, bool has_avx2) {
  int* start = out;
  for (int x : {0, 1, 2, 3, 4, 5}) *out++ = classify(x);
  for (int value : {scale(2), scale_twice(2), hidden_helper(2), ticket(), peek(), lookup(4)}) *out++ = value;
  for (int value : {guarded(7), guarded(70), per_thread(), is_own_callback(), c10::call_all(5)}) *out++ = value;
  for (int value : {make_box().height, a_square().corners(), a_square().sides()}) *out++ = value;
  for (int value : {padded(1), doubled(4), next_id(), with_templates(1), undeclared_helper(3)}) *out++ = value;
  for (int value : {GET(width), c10::policy(0), c10::apply_policy(0), second_twin(3)}) *out++ = value;
  for (int value : Span{start}) *out++ = value;
  *out++ = DEFAULT::kernel(3);
  *out++ = has_avx2 ? AVX2::kernel(3) : 0;
  return out - start;
}
}
