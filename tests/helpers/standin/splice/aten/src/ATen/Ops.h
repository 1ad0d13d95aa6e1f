#pragma once
#include <c10/core/Registry.h>

namespace at {
API int scale(int x);
API int scale_twice(int x);
API int checked(int x);
API int ticket();
API int peek();
API int lookup(int index);
API int classify(int x);
API int per_thread();
API int is_own_callback();
API int with_templates(int x);
API int for_other_libraries(int x);
int hidden_helper(int x);
API extern int limit;
}
