"""Splices a patch into an official wheel, with Debian's source of that release, and tries it.

Usage: splice.py RELEASE FOLDER [TEST...]   RELEASE is 1.13.1 or 2.6.0

A JIT pass gains a parameter, with its header, its binding and a Python caller. The wheel must pass
smoke, show the new behaviour, and pass each of PyTorch's tests that the official wheel passes.
TEST is a file of PyTorch's test folder, with pytest's `::Class` if wanted. It needs Debian 12, and
15 GB in FOLDER and the workspace together.
"""

import difflib
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import debian
from junitparser import JUnitXml

from torchkiln.builders import pythons
from torchkiln.model.target import Target
from torchkiln.packages.download import Downloads
from torchkiln.workspace.location import workspace

PYTHON = "3.9"
RELEASES = {"1.13.1": (debian.SOURCE_1_13, "11.7"), "2.6.0": (debian.SOURCE_2_6, "12.4")}
TESTS = ["test_indexing.py", "test_complex.py", "test_namedtensor.py", "test_jit.py::TestJit"]
TEST_REQUIRES = ["numpy<1.24", "pytest<8", "expecttest", "hypothesis", "psutil", "pyyaml", "six"]

PASS = "torch/csrc/jit/passes/erase_number_types"
SIGNATURE = "void EraseNumberTypes(const std::shared_ptr<Graph>& graph"
ONE_FILE = {
    f"{PASS}.cpp": (
        f"{SIGNATURE}) {{\n",
        f'{SIGNATURE}) {{\n  TORCH_CHECK(graph->inputs().size() < 100, "too many inputs");\n',
    )
}
NEW_PARAMETER = {
    f"{PASS}.h": (f"{SIGNATURE});", f"{SIGNATURE}, bool inputs_too = true);"),
    f"{PASS}.cpp": (
        f"{SIGNATURE}) {{\n  for (auto inp : graph->inputs()) {{\n",
        f"{SIGNATURE}, bool inputs_too) {{\n  for (auto inp : graph->inputs()) {{\n"
        "    if (!inputs_too) {\n      break;\n    }\n",
    ),
    "torch/csrc/jit/python/init.cpp": (
        '"_jit_pass_erase_number_types", EraseNumberTypes)',
        '"_jit_pass_erase_number_types",\n          EraseNumberTypes,\n'
        '          py::arg("graph"),\n          py::arg("inputs_too") = true)',
    ),
    "torch/onnx/utils.py": (
        "\n    _C._jit_pass_erase_number_types(graph)\n",
        "\n    _C._jit_pass_erase_number_types(graph, inputs_too=True)\n",
    ),
}
SHOWS_IT = """
import inspect, torch, torch.onnx.utils

def input_after(**options):
    graph = torch._C.parse_ir("graph(%x : int):\\n  return (%x)")
    torch._C._jit_pass_erase_number_types(graph, **options)
    return next(graph.inputs()).type().kind()

assert input_after() == "TensorType"
assert input_after(inputs_too=False) == "IntType"
assert "inputs_too" in inspect.getsource(torch.onnx.utils)
graph = torch.onnx.utils._model_to_graph(torch.nn.ReLU(), (torch.ones(2),))[0]
assert "onnx::Relu" in str(graph)
"""


def archive(release: str) -> Path:
    debian.get_archives()
    return debian.FOLDER / RELEASES[release][0]


def official(release: str) -> Path:
    target = Target(PYTHON, RELEASES[release][1], "linux-x86_64")
    return Downloads(workspace().downloads).official(release, target)


def write_patch(release: str, changes: dict[str, tuple[str, str]], path: Path) -> Path:
    lines = []
    with tarfile.open(archive(release), "r|xz") as tar:
        for member in tar:
            if (name := member.name.partition("/")[2]) in changes:
                old = tar.extractfile(member).read().decode()
                assert changes[name][0] in old, name
                texts = (each.splitlines(True) for each in (old, old.replace(*changes[name], 1)))
                lines += difflib.unified_diff(*texts, f"a/{name}", f"b/{name}")
    path.write_text("".join(lines))
    return path


def command(release: str, patch: Path) -> list[str]:
    flags = [f"--source={archive(release)}", f"--base-wheel={official(release)}"]
    return ["torchkiln", "build", "--route=splice", *flags, f"--patch={patch}", "--cuda-libs=pip"]


def passing(python: Path, tests: list[str], folder: Path) -> set[str]:
    report = folder / "report.xml"
    options = ["-q", "--tb=no", "--noconftest", "--disable-warnings", f"--junitxml={report}"]
    subprocess.run([python, "-m", "pytest", *options, *tests], cwd=folder, check=False)
    cases = [case for suite in JUnitXml.fromfile(str(report)) for case in suite]
    report.unlink()
    return {f"{case.classname}::{case.name}" for case in cases if case.is_passed}


def install(python: Path, *arguments: object) -> None:
    outcome = pythons.pip_install(python, list(map(str, arguments)))
    if not outcome.ok:
        sys.exit(outcome.text)


def main(release: str, folder: Path, tests: list[str]) -> None:
    folder.mkdir(parents=True)
    patch = write_patch(release, NEW_PARAMETER, folder / "parameter.patch")
    program, *arguments = command(release, patch)
    # Or smoke would pull an image from a registry.
    (folder / "host.toml").write_text('[test]\nimage = "host"\n')
    argv = [Path(sys.executable).with_name(program), *arguments, "--config=host.toml", "--json"]
    built = json.loads(subprocess.check_output(argv, cwd=folder))
    assert {check["id"]: check["status"] for check in built["checks"]}["splice"] == "passed"

    unpack = ["tar", "-xf", archive(release), "--strip-components=1", "--wildcards"]
    subprocess.run([*unpack, "--no-wildcards-match-slash", "*/test"], cwd=folder, check=True)
    base = pythons.interpreter(PYTHON, workspace())
    python = pythons.create_environment(base, PYTHON, folder / "env", workspace())
    install(python, official(release), *TEST_REQUIRES)
    before = passing(python, tests, folder / "test")
    assert subprocess.run([python, "-c", SHOWS_IT], capture_output=True, check=False).returncode

    install(python, "--no-deps", built["artifacts"][0]["path"])
    subprocess.run([python, "-c", SHOWS_IT], check=True)
    after = passing(python, tests, folder / "test")
    print(f"The official wheel passes {len(before)} tests, and the spliced one {len(after)}.")
    if not before or before - after:
        sys.exit("\n".join(sorted(before - after)) or "No test ran.")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3:] or TESTS)
