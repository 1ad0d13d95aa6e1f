#pragma once
#define API __attribute__((visibility("default")))
#define CHECK(condition) if (!(condition)) c10::fail(__FILE__, __LINE__)

namespace c10 {
struct API Error { const char* file; int line; };
[[noreturn]] API void fail(const char* file, int line);

struct API Registration { Registration(const char* schema, int (*kernel)(int)); };
API __attribute__((noinline)) inline int policy(int x) { return x + 31; }
API int apply_policy(int x);
API int call_all(int x);
}
