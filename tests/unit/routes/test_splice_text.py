"""What a splice reads from a patch's text, before it compiles."""

import subprocess

import pytest

from torchkiln.routes.splice.declarations import changed_functions
from torchkiln.routes.splice.lines import macros_around_changes, with_old_numbers

HEADER = """\
#pragma once
namespace a::b {
TORCH_API void run(const std::shared_ptr<Graph>& graph);
inline int small(int x) { return x + 1; }
inline int uses_small(int x) { return small(x); }
inline int in_a_macro() { return 2; }
#define CALL in_a_macro()
struct TORCH_API Plain {
 public:
  Plain(int count) { size_ = 3; }
  int count() const { return 4; }
  int size_;
};
struct Derived : Base {
  int overflow(int c) { return 5; }
};
template <typename T> struct Box {
  T get() { return 6; }
};
inline bool operator<(Plain a, Plain b) { return 7; }
// END
}
"""


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        ("// END", "/* Only a comment. */", set()),
        ("// END", "TORCH_API bool more(Block* block, int n = 2);", {"more"}),
        ("& graph", "& graph, bool all = true", {"run"}),
        ("x + 1", "x + 2", {"small", "uses_small"}),
        ("return 4", "return 40", {"count"}),
        ("  int size_;", "  void clear();\n  int size_;", {"clear"}),
    ],
)
def test_a_change_to_functions_affects_those_who_name_them(old, new, names):
    header = HEADER.replace("int count)", "int n)")
    assert changed_functions(header, header.replace(old, new)) == names


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("int size_;", "long size_;"),
        ("int size_;", "int size_;\n  virtual void clear();"),
        ("int size_;", "int size_;\n  void clear() override;"),
        ("int size_;", "int size_;\n  explicit Plain(float count);"),
        ("int size_;", "int size_;\n  ~Plain();"),
        ("int size_;", "int size_;\n  operator bool() const;"),
        ("int size_;", "int size_;\n  std::function<void(int)> callback;"),
        ("int size_;", "int size_;\n  static void (*callback)(int);"),
        ("size_ = 3", "size_ = 30"),
        ("return 2", "return 20"),
        ("return 5", "return 50"),
        ("return 6", "return 60"),
        ("return 7", "return 70"),
        ("// END", "static Registrar registrar(kName);"),
        ("// END", "const Registrar registrar(a::kName);"),
        ("// END", 'const Registrar registrar("name", 2);'),
        ("// END", "int not_inline() { return 1; }"),
        ("// END", "[[gnu::constructor]] static void start() {}"),
        ("// END", "template int small<int>(int);"),
        ("// END", "static DECLARE_THING(int x);"),
        ("// END", "#include <other.h>"),
        ("// END", "inline void f() {\n#define X 1\n}"),
        ("// END", "constexpr int kSize = 3;"),
    ],
)
def test_any_other_change_affects_every_includer(old, new):
    assert changed_functions(HEADER, HEADER.replace(old, new)) is None


SOURCE = """\
#define SHOW(...) __VA_ARGS__
one __LINE__
#define LONG a \\
  b
two __LINE__
#if 0
never
#endif
three __LINE__
/* a
comment */
four __LINE__ R"(a
string)"
SHOW(five __LINE__
  argument
)
six __LINE__
"""


@pytest.mark.needs("g++")
@pytest.mark.parametrize("before", ["one", "  b", "never", "comment", "string", "  argument"])
def test_old_lines_keep_their_numbers(before):
    def preprocessed(text):
        argv = ["g++", "-E", "-P", "-xc++", "-"]
        words = subprocess.check_output(argv, input=text, text=True).split()
        return [word for word in words if word != "new"]

    added = "new \\\n" if before == "  b" else "new\nnew\n"
    patched = SOURCE.replace(f"\n{before}", f"\n{added}{before}")
    assert preprocessed(patched) != preprocessed(SOURCE)
    assert preprocessed(with_old_numbers(SOURCE, patched)) == preprocessed(SOURCE)


def test_finds_the_conditions_around_a_change():
    text = "#ifdef A\na\n#endif\n#if B && \\\n C\nb\n#else\n#ifndef D\nd\n#endif\nc\n#endif\ne\n"
    assert macros_around_changes(text, text.replace("\nc\n", "\n")) == {"B", "C"}
    assert macros_around_changes(text, text.replace("\nd\n", "\nx\n")) == {"B", "C", "D"}
    assert macros_around_changes(text, text.replace("\ne\n", "\n#if E\ne\n#endif\n")) == {"E"}
