"""As torch's own extensions: it imports torch, and has GPU code only if it is told to."""

import os
import shlex
import subprocess
from pathlib import Path

import torch
from setuptools import Extension, setup

home = Path(torch.__file__).parent
module = Extension(
    "twice._C",
    ["module.cpp"],
    include_dirs=[str(home / "include")],
    library_dirs=[str(home / "lib")],
    libraries=["c10"],
    extra_link_args=["-Wl,--no-as-needed", "-fopenmp"],
)
if torch.cuda.is_available() or os.environ.get("FORCE_CUDA") == "1":
    argv = [*shlex.split(os.environ["PYTORCH_NVCC"]), "-c", "kernel.cu", "-Xcompiler=-fPIC"]
    for entry in os.environ["TORCH_CUDA_ARCH_LIST"].split(";"):
        number = entry.replace(".", "").replace("+PTX", "")
        for kind in ["sm", "compute"] if "PTX" in entry else ["sm"]:
            argv.append(f"-gencode=arch=compute_{number},code={kind}_{number}")
    subprocess.check_call([*argv, "-o", "kernel.o"])
    module.extra_objects.append("kernel.o")
    module.libraries.append("cudart")
    module.library_dirs.append(os.environ["CUDA_HOME"] + "/lib64")

setup(
    name="twice",
    version="1.2",
    packages=["twice"],
    ext_modules=[module],
    install_requires=["torch>=1.0"],
)
