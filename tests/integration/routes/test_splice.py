"""The splice route, on a small release. A full compile of the same patch is the judge."""

import json
import shutil
import subprocess
import zipfile

import pytest
import wheelkit
from standin import commit, git, official, write

from torchkiln.catalog import releases

pytestmark = [pytest.mark.needs("g++", "unzip", "diff"), pytest.mark.usefixtures("shared_home")]

OPS, OPS_H = "aten/src/ATen/Ops.cpp", "aten/src/ATen/Ops.h"
SHAPES, SHAPES_H = "aten/src/ATen/Shapes.cpp", "aten/src/ATen/Shapes.h"
USERS, EXTRA = "aten/src/ATen/Users.cpp", "aten/src/ATen/Extra.cpp"
NAMES, REGISTRY_H = "c10/core/Names.cpp", "c10/core/Registry.h"
TRIPLED = {OPS: ("x * 3;", "x * 4;")}
RELU = 'static c10::Registration relu_op("aten::relu(int x) -> int", relu);'

AS_A_FULL_COMPILE = {
    "an inlined caller": {OPS: ("x + 7;", "x + 9;")},
    "a local function whose callers rely on its registers": {
        OPS: [
            ("namespace at {", "#include <stdlib.h>\nnamespace at {"),
            ("x * x + 1;", 'x * x + strtol("12", nullptr, 10 + (x > 99));'),
        ]
    },
    "a static counter that old and new code share": {OPS: ("++tickets;", "tickets += 2;")},
    "a static counter's first value": {OPS: ("tickets = 100", "tickets = 500")},
    "a new static with a guard": {
        OPS: ("return x * 3;", "static int first = peek() + x;\n  return first++;")
    },
    "a thread-local variable": {OPS: ("++calls;", "calls += 5;")},
    "a constant table": {OPS: ("7, 11}", "7, 13}")},
    "a jump table": {OPS: ("    default:", "    case 5: return lookup(0);\n    default:")},
    "a registered kernel": {OPS: ("x + 1 : 0", "x + 2 : 0")},
    "a new registration": {
        OPS: (RELU, RELU + '\nstatic c10::Registration two("aten::two(int x) -> int", twisted);')
    },
    "a function that compares its own address": {OPS: ("? 1 : 0", "? 8 : 9")},
    "exceptions through new code": {
        OPS: (
            "  CHECK(x < limit);\n",
            "  struct Count { ~Count() { tickets += 1000; } } count;\n"
            "  try { if (x == 7) throw 5; } catch (int caught) { return caught + peek(); }\n"
            "  CHECK(x < limit);\n",
        ),
        USERS: ("return -1;", "return -peek();"),
    },
    "a struct whose users are all at hand": {
        SHAPES_H: ("int width;", "int depth; int width;"),
        SHAPES: ("{4, 5}", "{3, 4, 6}"),
    },
    "a template used elsewhere": {SHAPES_H: ("x + kMargin", "x - kMargin")},
    "a constant in a header": {SHAPES_H: ("kMargin = 3", "kMargin = 30")},
    "an inline function": {SHAPES_H: ("2 * x", "20 * x")},
    "an inline function's static": {SHAPES_H: ("return id++;", "return id += 3;")},
    "an inline function whose name is pasted": {SHAPES_H: ("return 21", "return 22")},
    "an inline function that a range-for calls": {SHAPES_H: ("first + 3", "first + 4")},
    "an inline function whose copy is from a file of the same name": {
        "aten/second/Twin.cpp": [("x + 2", "x + 3"), ("x * x", "x * x * x")]
    },
    "a virtual function": {SHAPES: ("return 4;", "return 44;")},
    "a new overload that takes over a call": {
        OPS_H: ("API int lookup(int index);", "API int lookup(long index);\nAPI int lookup(int);"),
        OPS: (
            "int lookup(int index) {",
            "int lookup(int i) { return -lookup(long(i)); }\nint lookup(long index) {",
        ),
    },
    "a new parameter with a default": {
        OPS_H: ("scale(int x)", "scale(int x, int by = 6)"),
        OPS: ("scale(int x) { return x * 3;", "scale(int x, int by) { return x * by;"),
    },
    "a kernel for each CPU": {official.KERNEL: ("x * 5", "x * 6")},
    "a new export that another library calls": {
        "c10/core/Registry.h": ("API int call_all", "API int bonus();\nAPI int call_all"),
        "c10/core/Registry.cpp": (
            "int call_all",
            "int bonus() { return count + 70; }\nint call_all",
        ),
        OPS: ("x * 3;", "x * c10::bonus();"),
    },
}
REFUSED = {
    "a vtable": (
        {
            SHAPES_H: ("override;", "override;\n  int sides() const override;"),
            SHAPES: ("const Shape& a", "int Square::sides() const { return 4; }\nconst Shape& a"),
        },
        "vtable for at::Square is a vtable, and it changes",
    ),
    "an exported variable": ({OPS: ("limit = 50", "limit = 90")}, "at::limit is data"),
    "the first value of an inline function's static": (
        {SHAPES_H: ("id = 10", "id = 20")},
        "at::next_id()::id is data",
    ),
    "an operator's schema": ({OPS: ("(int x) -> int", "(float x) -> int")}, "schema aten::relu"),
    "a file's first registration": (
        {SHAPES: ("Box make", 'c10::Registration op("aten::a() -> int", doubled);\nBox make')},
        "runs when it is loaded",
    ),
    "a new thread-local variable": (
        {OPS: ("return x * 3;", "static thread_local int n;\n  return x + n++;")},
        "is a thread-local variable",
    ),
    "a type that a caller declares for itself": (
        {EXTRA: ("helper(int x)", "helper(long x)")},
        "at::observe(int*, bool) still calls at::undeclared_helper(int)",
    ),
    "an exported function that is still called": (
        {OPS: ("int is_own_callback()", "int is_own_callback(int)")},
        "at::observe(int*, bool) still calls at::is_own_callback()",
    ),
    "a function that nothing defines": (
        {OPS: ("return x * 3;", "int absent();\n  return absent();")},
        "at::absent() is used",
    ),
    "a second definition": (
        {OPS: ("int ticket()", "int undeclared_helper(int) { return 0; }\nint ticket()")},
        "at::undeclared_helper(int) is also defined",
    ),
    "a header of generated code": (
        {"aten/src/ATen/Schema.h": ("return 2", "return 3")},
        "code that the build generates",
    ),
    "code under a macro of the build": ({NAMES: ("+ 1;", "+ 2;")}, "macro USE_EXTRA"),
    "what code under such a macro may have inlined": (
        {NAMES: ("return 11;", "return 12;")},
        "has definitions under the macro USE_EXTRA",
    ),
    "code under a macro that is derived from such a one": (
        {OPS: ("return x * 3;", "\n#ifdef HAS_EXTRA\nx++;\n#endif\nreturn x;")},
        "depends on the macro USE_EXTRA",
    ),
    "an inline function that one library would keep as it was": (
        {
            REGISTRY_H: (
                "__attribute__((noinline)) inline int policy(int x) { return x + 31",
                "inline int policy(int x) { return x + 32",
            )
        },
        "libtorch_cpu.so would export its old copy",
    ),
    "a header of a C file": ({"torch/csrc/stub.h": ("1", "2")}, "compiles no C"),
    "a new source file": ({"aten/src/ATen/New.cpp": "int x;\n"}, "add the source file"),
}


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    return official.generate(tmp_path_factory.mktemp("official"))


@pytest.fixture(scope="session")
def base(release):
    return release.wheel(release.root)


@pytest.fixture
def splice(kiln, release, base, tmp_path):
    def run(changes, *flags, wheel=base, source=release.source, smoke=False):
        patch = release.patched(changes, tmp_path / "patch")
        flags += ("--source", source, "--base-wheel", wheel, "--patch", patch)
        return kiln("build", "--route", "splice", *flags, *([] if smoke else ["--no-smoke"]))

    return run


def libraries_of(run, folder):
    return wheelkit.unpack(run.wheel, folder / "site") / "torch" / "lib"


def replaced(run):
    spliced = json.loads(wheelkit.text(run.wheel, "torchkiln.json"))["spliced"]
    return [row["function"] for library in spliced.values() for row in library["replaced"]]


@pytest.mark.parametrize("changes", AS_A_FULL_COMPILE.values(), ids=AS_A_FULL_COMPILE)
def test_behaves_as_a_full_compile(splice, release, changes, tmp_path):
    seen = release.observe(libraries_of(splice(changes), tmp_path))
    assert seen == release.observe(release.compiled(changes, tmp_path / "patch"))
    assert seen != release.observe(release.libraries)


@pytest.mark.parametrize(("changes", "reason"), REFUSED.values(), ids=REFUSED)
def test_refuses(splice, changes, reason):
    said = splice(changes).refused("splice-unsafe")
    assert reason in said
    assert "--route compile" in said


def test_new_lines_and_declarations_replace_nothing_more(splice):
    run = splice(
        {
            OPS: ("x * 3;", "x * 4;\n// Each CHECK below holds its line.\n"),
            "c10/core/Registry.h": ("API int call_all", "API void later();\nAPI int call_all"),
        }
    )
    assert replaced(run) == ["at::scale(int)"]
    assert "Users.cpp" not in run.stderr
    assert "later" in wheelkit.text(run.wheel, "include/c10/core/Registry.h")


def test_a_program_links_to_new_functions_and_not_to_removed_ones(splice, tmp_path):
    folder = libraries_of(splice(AS_A_FULL_COMPILE["a new parameter with a default"]), tmp_path)
    assert "Warning" not in wheelkit.readelf(folder / "libtorch_cpu.so", "-a")

    def link(declaration, call):
        code = f"namespace at {{ int {declaration}; }} int main() {{ return at::{call}; }}"
        argv = ["g++", "-xc++", "-", f"-L{folder}", "-ltorch_cpu", f"-Wl,-rpath,{folder}"]
        return subprocess.run(argv, input=code, text=True, capture_output=True, check=False)

    assert "undefined reference" in link("scale(int)", "scale(1)").stderr
    assert link("scale(int, int)", "scale(3, 5)").returncode == 0
    assert subprocess.run(["./a.out"], check=False).returncode == 15


def test_bindings_and_python_files_give_a_wheel_like_any_other(splice, kiln, base, tmp_path):
    changes = {
        "aten/Answer.cpp": (
            "int answer() { return 42;",
            "int answer(int more) { return 42 + more;",
        ),
        "torch/csrc/Module.cpp": [
            ("int answer();", "int answer(int);"),
            ("PyLong_FromLong(answer())", "PyFloat_FromDouble(answer(8))"),
        ],
        "torch/__init__.py": (
            "def tensor(",
            "def answer():\n    return _C.answer()\n\n\ndef tensor(",
        ),
        "test/test_answer.cpp": "not C++ at all\n",
    }
    run = splice(changes, smoke=True).ok
    assert run.checks["splice"] == "passed"
    assert "1.13.1+cpu.k" in run.wheel.name
    site = wheelkit.unpack(run.wheel, tmp_path / "site")
    assert wheelkit.python("import torch; print(torch.answer())", site) == "50.0"
    assert kiln("validate").ok.checks["splice"] == "passed"
    differences = kiln("diff", "--wheel", run.wheel, "--against", base).ok
    said = json.dumps(differences.body)
    assert "libtorch_cpu.so" in said
    assert "spliced into it" in said


def test_smoke_notices_old_code(splice, release, kiln, tmp_path):
    record = wheelkit.text(splice(TRIPLED).wheel, "torchkiln.json")
    claims = release.wheel(tmp_path / "claims", {"{dist-info}/torchkiln.json": record})
    assert kiln("smoke", "--wheel", claims).checks["splice"] == "failed"


def test_a_compile_error_is_shown_with_its_line(splice):
    changes = {OPS: [("int limit", "\n\nint limit"), ("NOINLINE static int twisted", "int other")]}
    said = splice(changes).refused("patch-does-not-compile")
    assert f"{OPS}:19:" in said
    assert "twisted" in said


def test_a_new_function_of_a_header_must_compile_though_nothing_uses_it(splice):
    changes = {
        SHAPES_H: ("inline int next_id", "inline int a() { return typo; }\ninline int next_id")
    }
    assert "typo" in splice(changes).refused("patch-does-not-compile")


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({OPS: ("x + 7;", "x + 8;")}, "at::hidden_helper(int)"),
        ({OPS: ("7, 11}", "7, 12}")}, "at::primes"),
        ({OPS: ("return lookup(1)", "return scale(1)")}, "at::classify(int)"),
        ({OPS: ("int for_other_libraries(int x) { return rounded(x); }", "")}, "at::for_other"),
        ({SHAPES_H: ("constexpr", "// Another release.\nconstexpr")}, SHAPES_H),
    ],
)
def test_refuses_a_source_that_is_not_the_release(splice, release, tmp_path, other, named):
    source = shutil.copytree(release.source, tmp_path / "other")
    write(source, other)
    changes = {OPS: ("x + 1 : 0", "x + 2 : 0")}
    assert named in splice(changes, source=source).refused("splice-source-mismatch")


def test_what_the_compiler_numbers_is_told_by_its_bytes(splice, release, tmp_path):
    source, changes = shutil.copytree(release.source, tmp_path / "other"), {EXTRA: ("40", "41")}
    for renumbered in (('"._2"', '"._3"'), ('"._1"', '"._2"'), ("part.7", "part.9")):
        write(source, {EXTRA: renumbered})
    seen = release.observe(libraries_of(splice(changes, source=source), tmp_path))
    assert seen == release.observe(release.compiled(changes, tmp_path / "patch"))

    shutil.rmtree(tmp_path / "patch")
    write(source, {EXTRA: ("5, 7}", "5, 9}")})
    assert "undeclared_helper" in splice(changes, source=source).refused("splice-source-mismatch")


def test_refuses_a_header_of_device_code_only_where_the_wheel_has_it(splice, release, tmp_path):
    changes = {"aten/src/ATen/Math.h": ("x / 2 * 2", "x / 4 * 4")}
    with_cuda = release.wheel(tmp_path / "cuda", cuda="11.7")
    assert "Rounding.cu" in splice(changes, wheel=with_cuda).refused("splice-unsafe")
    shutil.rmtree(tmp_path / "patch")
    assert replaced(splice(changes)) == ["at::for_other_libraries(int)"]


def test_refuses_to_remove_what_another_library_uses(splice, release, tmp_path):
    symbol = "_ZN2at19for_other_librariesEi"
    code = f"int {symbol}(int); int f() {{ return {symbol}(1); }}"
    user = wheelkit.library(tmp_path / "libshm.so", code)
    wheel = release.wheel(tmp_path / "more", {"torch/lib/libshm.so": user})
    changes = {OPS: ("for_other_libraries(int x)", "for_other_libraries(long x)")}
    assert "libshm.so uses it" in splice(changes, wheel=wheel).refused("splice-unsafe")


def test_refuses_stripped_libraries(splice, release, tmp_path):
    subprocess.run(["strip", release.libraries / "libc10.so", "-o", "bare.so"], check=True)
    wheel = release.wheel(tmp_path / "bare", {"torch/lib/libc10.so": tmp_path / "bare.so"})
    assert "no symbol table" in splice(TRIPLED, wheel=wheel).refused("splice-unsafe")


def test_a_header_that_only_ships_is_replaced(splice, release, tmp_path):
    name = "torch/csrc/prefix.h"
    wheel = release.wheel(tmp_path / "more", {name: release.source / name})
    run = splice({name: ("1", "2")}, wheel=wheel)
    copies = [each for each in wheelkit.names(run.wheel) if each.endswith(name)]
    assert [zipfile.ZipFile(run.wheel).read(each) for each in copies] == [b"#define PREFIX 2\n"] * 2


def test_a_header_beside_its_template_gives_way_to_the_wheels(splice, release, tmp_path):
    source = shutil.copytree(release.source, tmp_path / "source")
    header, use = "c10/Factor.h", ("namespace at {", "#include <c10/Factor.h>\nnamespace at {")
    write(source, {header: "#define FACTOR 0\n", f"{header}.in": "#define FACTOR @FACTOR@\n"})
    wheel = release.wheel(tmp_path / "more", {f"torch/include/{header}": "#define FACTOR 3\n"})
    run = splice({OPS: [use, ("x * 3;", "x * FACTOR;")]}, wheel=wheel, source=source).ok
    assert "splice-changes-nothing" in run.ids("warning")

    shutil.rmtree(tmp_path / "patch")
    hunk = "@@ -1 +1 @@\n-#define FACTOR 0\n+#define FACTOR 1\n"
    write(tmp_path, {"b.patch": f"--- a/{header}\n+++ b/{header}\n{hunk}"})
    run = splice(TRIPLED, "--patch", "b.patch", wheel=wheel, source=source)
    assert f"makes from {header}.in" in run.refused("splice-unsafe")


def test_a_link_in_the_source_is_a_file_in_the_wheel(splice, release, tmp_path):
    source = shutil.copytree(release.source, tmp_path / "source")
    (source / "c10/Alias.h").symlink_to("core/Registry.h")
    copy = {"torch/include/c10/Alias.h": source / "c10/core/Registry.h"}
    run = splice(TRIPLED, wheel=release.wheel(tmp_path / "more", copy), source=source).ok
    assert replaced(run) == ["at::scale(int)"]


def test_a_file_that_its_namesake_includes_is_not_compiled_alone(splice, release, tmp_path):
    source = shutil.copytree(release.source, tmp_path / "source")
    inner, text = "aten/generic/Answer.cpp", (source / "aten/Answer.cpp").read_text()
    outer = '#define WANTED\n#include "generic/Answer.cpp"\n'
    write(source, {inner: f"#ifdef WANTED\n{text}#else\n#error\n#endif\n"})
    write(source, {"aten/Answer.cpp": outer})
    patch = official.Official(tmp_path).patched({inner: ("42", "43")}, tmp_path / "inner")
    run = splice(TRIPLED, "--patch", patch, source=source).ok
    assert sorted(replaced(run)) == ["answer", "at::scale(int)"]


def test_a_repository_must_be_at_the_release(splice, release, tmp_path, monkeypatch):
    source = shutil.copytree(release.source, tmp_path / "repository")
    git(source, "init", "-q")
    commit(source, {})
    git(source, "tag", "v1.13.1")
    flags = "--commit", "v1.13.1"
    said = splice(TRIPLED, *flags, source=source.as_uri()).refused("splice-impossible")
    assert "not the one that PyTorch released" in said
    shutil.rmtree(tmp_path / "patch")
    monkeypatch.setattr(releases, "upstream", source.as_uri)
    run = splice(TRIPLED, *flags, source=source.as_uri())
    assert replaced(run) == ["at::scale(int)"]
    assert "splice-source-assumed" not in run.ids("info")


def test_fetch_is_refused(kiln, release, base, tmp_path):
    flags = ["--source", release.source, "--base-wheel", base, "--out", "carried"]
    flags += ["--patch", release.patched(TRIPLED, tmp_path / "patch")]
    assert "offline" in kiln("fetch", "--route", "splice", *flags).refused("splice-impossible")


def test_warns_when_no_object_code_changes(splice):
    run = splice({OPS: ("int scale(", "// Only a comment.\nint scale(")}).ok
    assert "splice-changes-nothing" in run.ids("warning")


def test_a_patch_that_does_not_fit_is_refused_by_plan(kiln, release, base, tmp_path):
    write(tmp_path, {"a.patch": f"--- a/{OPS}\n+++ b/{OPS}\n@@ -1 +1 @@\n-old\n+new\n"})
    flags = ["--source", release.source, "--base-wheel", base, "--patch", "a.patch"]
    assert kiln("plan", "--route", "splice", *flags).code == 2
