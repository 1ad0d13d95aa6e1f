from types import SimpleNamespace

from standin import write

from torchkiln.routes.compile import mkl


def test_finds_the_licence_wherever_the_package_keeps_it(tmp_path):
    recipe = SimpleNamespace(environment=tmp_path, target=SimpleNamespace(python="3.9"))
    assert mkl.licence_files(recipe) == {}
    write(
        tmp_path / "lib/python3.9/site-packages",
        {
            "mkl_static-2022.2.1.dist-info/LICENSE.txt": "old",
            "mkl_static-2025.1.dist-info/licenses/LICENSE": "new",
            "numpy-1.26.dist-info/LICENSE.md": "other",
        },
    )
    found = mkl.licence_files(recipe)
    assert found == {"mkl-static/LICENSE.txt": b"old", "mkl-static/LICENSE": b"new"}
