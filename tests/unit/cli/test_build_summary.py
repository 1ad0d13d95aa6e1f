from pathlib import Path

import pytest

from torchkiln.api import Artifact, Check
from torchkiln.api._finish import Delivered
from torchkiln.cli.summaries.build import _install_command, _next_commands


@pytest.mark.parametrize(
    ("tag", "is_upgraded"),
    [
        ("cp37-cp37m-manylinux_2_27_x86_64", True),
        ("cp37-cp37m-manylinux_2_17_x86_64.manylinux2014_x86_64", False),
        ("cp37-cp37m-win_amd64", False),
        ("cp310-cp310-manylinux_2_27_x86_64", False),
    ],
)
def test_an_old_python_gets_a_pip_that_knows_the_tag(tag, is_upgraded):
    command = _install_command([Path(f"torch-1.0-{tag}.whl")], "numpy<2")
    assert command.endswith(f"pip install torch-1.0-{tag}.whl 'numpy<2'")
    assert command.startswith("pip install 'pip>=20.3' && ") == is_upgraded


@pytest.mark.parametrize(
    ("target", "passed", "first"),
    [
        ("3.9-cu117", ["import"], "On a machine with a GPU: torchkiln smoke --wheel 'my dist/t"),
        ("3.9-cu117", ["import", "cuda-tensor"], "Before you pass it on"),
        ("3.9-cpu", ["import"], "Before you pass it on: torchkiln validate --wheels 'my dist'"),
        ("3.9-cpu", [], "To test it"),
    ],
)
def test_says_what_to_type_next(target, passed, first):
    wheel = Artifact(Path("my dist/torch.whl"), "wheel", target, "linux-x86_64", "2.0.0", "")
    checks = tuple(Check(name, "passed", "", target, "") for name in passed)
    assert next(_next_commands([Delivered(wheel, checks, "numpy")])).startswith(first)
