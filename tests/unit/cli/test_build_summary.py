from pathlib import Path

import pytest

from torchkiln.cli.summaries.build import _install_command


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
