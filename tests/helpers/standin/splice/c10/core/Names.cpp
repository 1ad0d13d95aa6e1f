namespace c10 {
// A name that only the new C++ ABI gives, without the time that <string> takes to compile.
[[gnu::abi_tag("cxx11"), gnu::visibility("default")]] void name() {}

static int bias() { return 11; }
int plain() { return bias(); }
#ifdef USE_EXTRA
#define HAS_EXTRA
int extra() { return bias() + 1; }
#endif
}
