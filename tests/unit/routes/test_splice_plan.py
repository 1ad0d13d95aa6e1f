"""When a splice is planned, offered and ruled out."""

import pytest
from plankit import plan as plan
from plankit import touching

PASS = "torch/csrc/jit/passes/peephole.cpp"


def test_auto_compiles_and_offers_a_splice(plan, tmp_path):
    run = plan(*touching(tmp_path, PASS)).ok
    assert run.target["route"] == "compile"
    assert "--route splice" in run.said("splice-possible")


def test_it_is_taken_when_asked_for_and_needs_no_builder(plan, tmp_path):
    target = plan(*touching(tmp_path, PASS), "--route", "splice").ok.target
    assert (target["route"], target["builder"]) == ("splice", None)
    compiled = plan(*touching(tmp_path, PASS), "--route", "compile")
    assert target["version"] != compiled.target["version"]
    assert "splice-possible" not in compiled.ids("info")


@pytest.mark.parametrize(
    ("path", "flags", "reason"),
    [
        ("aten/src/ATen/native/cuda/Loss.cu", [], "device code"),
        ("aten/src/ATen/native/cuda/Blas.cpp", [], "CUDA toolkit"),
        ("aten/src/ATen/native/native_functions.yaml", [], "code generators"),
        ("aten/src/ATen/templates/TensorBody.h", [], "code generators"),
        ("third_party/fmt/include/fmt/core.h", [], "another project"),
        ("CMakeLists.txt", [], "neither C++"),
        ("torch/nn/modules/linear.py", [], "no C++"),
        (PASS, ["--python", "3.7"], "no official"),
        (PASS, ["--platform", "windows-x86_64"], "linux-x86_64"),
        (PASS, ["--env", "USE_MKLDNN=0"], "changes the binaries"),
    ],
)
def test_what_cannot_be_spliced_is_refused_and_not_offered(plan, tmp_path, path, flags, reason):
    flags = [*touching(tmp_path, path), *flags]
    assert reason in plan(*flags, "--route", "splice").refused("splice-impossible")
    assert "splice-possible" not in plan(*flags).ids("info")
