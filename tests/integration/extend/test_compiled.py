"""A small CUDA extension, with real compilers, against the stand-in."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import standin as standins
import wheelkit

pytestmark = [pytest.mark.needs("c++", "unzip", "nvcc"), pytest.mark.usefixtures("shared_home")]


def test_a_cuda_extension_is_built_with_its_torch_and_resumed(kiln, tmp_path, shared_home):
    cuda = re.search(r"release (\d+\.\d)", subprocess.getoutput("nvcc --version"))[1]
    release = {"11": "1.13.1", "12": "2.6.0"}.get(cuda[:2], "2.11.0")
    upstream = standins.generate(tmp_path / "upstream", release)
    source = shutil.copytree(standins.TEMPLATES / "extension", tmp_path / "extension")
    # The old ABI is not the compiler's own, so an extension that is not told of it fails to load.
    config = "[build]\ncxx11-abi = false\nenv = { USE_CUDNN = '0' }\n"
    standins.write(tmp_path, {"a.toml": config, "extension/module.cpp": ("static Py", "statc Py")})
    flags = [*upstream.flags, "--config=a.toml", "--python=3.11", "--cuda", cuda, "--label=acme.1"]
    flags += ["--arch", "7.5+PTX", "--package", source]

    failed = kiln("build", *flags, "--no-smoke")
    assert (failed.code, failed.ids()) == (1, ["package-failed"]), failed.stderr
    assert "module.cpp:4" in failed.said("package-failed")
    [torch] = Path("dist").iterdir()
    assert [each["path"] for each in failed.body["artifacts"]] == [str(torch.absolute())]

    standins.write(source, {"module.cpp": ("statc Py", "static Py")})
    built = kiln("build", *flags, "--no-smoke").ok
    assert built.body["compiles"] == []
    assert [each["package"] for each in built.body["artifacts"]] == ["torch", "twice"]

    # The same tools and headers, so nothing is compiled for it again. It takes torch's label.
    run = kiln("extend", "--wheel", torch, "--package", source, "--config=a.toml")
    assert "compile:" not in run.ok.stderr
    variant = "cu" + cuda.replace(".", "")
    assert run.wheel.name.startswith(f"twice-1.2+{variant}.acme.1-cp311-cp311-manylinux")
    assert run.checks["import"] == run.checks["self-contained"] == "passed"
    [arch_list] = [check for check in run.body["checks"] if check["id"] == "arch-list"]
    assert arch_list["reason"] == "it holds sm_75 compute_75"
    requires = re.findall("Requires-Dist: (.*)", wheelkit.text(run.wheel, "METADATA"))
    assert requires == [f"torch=={release}+{variant}.acme.1"]
    assert len([name for name in wheelkit.names(run.wheel) if ".so" in name]) == 1
    of_torch = json.loads(wheelkit.text(run.wheel, "torchkiln.json"))["from_torch"]
    assert {name.partition(".")[0] for name in of_torch} == {"libc10", "libcudart", "libgomp"}
    assert kiln("inspect", "--wheel", run.wheel).ok.ids("warning") == []
    # It finds torch's libraries even if it is imported first.
    site = wheelkit.unpack(run.wheel, wheelkit.unpack(torch, tmp_path / "site"))
    assert wheelkit.python("import twice; print(twice.device)", site) == "CUDA"

    standins.write(source, {"setup.py": ("FORCE_CUDA", "ITS_OWN_SWITCH")})
    silent = kiln("build", *flags, "--no-smoke", "--out=other")
    assert (silent.code, silent.ids()) == (1, ["package-without-gpu-code"]), silent.stderr
    assert [path.name for path in Path("other").iterdir()] == [torch.name]
