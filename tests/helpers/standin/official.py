"""A small release that is linked as the official ones are, for a splice to go into."""

import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import wheelkit

from standin import TEMPLATES, write

COMMON = ["-fPIC", "-fvisibility-inlines-hidden", "-DNDEBUG", "-std=gnu++14", "-w", "-pthread"]
FLAGS = {
    "libc10.so": ["-O3", "-fvisibility=hidden"],
    "libtorch_cpu.so": ["-O2", "-fvisibility=hidden", "-fopenmp"],
    "libtorch_python.so": ["-O3", "-fno-strict-aliasing", f"-I{sysconfig.get_path('include')}"],
}
AVX2 = ["-mavx2", "-mfma", "-mno-avx256-split-unaligned-load", "-mno-avx256-split-unaligned-store"]
VARIANTS = {"DEFAULT": [], "AVX2": AVX2}
KERNEL = "aten/src/ATen/native/cpu/Kernel.cpp"
SOURCES = {
    "libc10.so": ["c10/core/Registry.cpp", "c10/core/Names.cpp"],
    "libtorch_cpu.so": [
        *(f"aten/src/ATen/{name}.cpp" for name in ("Ops", "Shapes", "Users", "Extra")),
        *("aten/Matmul.cpp", "aten/Answer.cpp", "aten/first/Twin.cpp", "aten/second/Twin.cpp"),
        *(f"build/Kernel.cpp.{variant}.cpp" for variant in VARIANTS),
    ],
    "libtorch_python.so": ["torch/csrc/Module.cpp"],
}


def _gxx(folder, *args):
    subprocess.run(["g++", *map(str, args)], cwd=folder, check=True)


def _object(folder, source):
    return folder / f"{source.replace('/', '-')}.o"


def _link(source, objects, folder):
    """Compiles only what has no object yet."""
    (source / "build").mkdir(exist_ok=True)
    folder.mkdir(parents=True)
    needed = []
    for library, names in SOURCES.items():
        for name in (name for name in names if not _object(objects, name).exists()):
            flags = [*COMMON, *FLAGS[library], "-I..", "-I../aten/src", "-MMD"]
            if name.startswith("build/"):
                variant = name.split(".")[2]
                write(source, {name: f'#include "../{KERNEL}"\n'})
                flags += ["-O3", f"-DCPU_CAPABILITY={variant}", f"-DCPU_CAPABILITY_{variant}"]
                flags += VARIANTS[variant]
            output = _object(objects, name)
            _gxx(source / "build", *flags, "-c", f"../{name}", "-o", output)
        inputs = [_object(objects, name) for name in names]
        options = [f"-Wl,-soname,{library},-rpath,$ORIGIN,--no-as-needed"]
        _gxx(folder, "-shared", *options, *inputs, *needed, "-o", library)
        needed.append(library)
    shutil.rmtree(source / "build")


@dataclass(frozen=True)
class Official:
    root: Path

    @property
    def source(self):
        return self.root / "source"

    @property
    def libraries(self):
        return self.root / "lib"

    def wheel(self, folder, more=None, **options):
        files = {f"torch/lib/{name}": self.libraries / name for name in SOURCES}
        files |= {"torch/_C.so": self.root / "_C.so"}
        for path in self.source.rglob("*"):
            name = path.relative_to(self.source).as_posix()
            if name.endswith(".py"):
                files[name] = path
            elif name.endswith(".h"):
                files[f"torch/include/{name.removeprefix('aten/src/')}"] = path
        return wheelkit.torch_wheel(folder, files | (more or {}), **options)

    def patched(self, changes, folder):
        """Gives the patch. A file may have a list of (old, new) pairs."""
        for name in ("a", "b"):
            shutil.copytree(self.source, folder / name)
        for name, change in changes.items():
            for each in change if isinstance(change, list) else [change]:
                write(folder / "b", {name: each})
        diff = subprocess.run(
            ["diff", "-Nru", "a", "b"], cwd=folder, capture_output=True, check=False
        )
        (folder / "a.patch").write_bytes(diff.stdout)
        return folder / "a.patch"

    def compiled(self, changes, folder):
        """The libraries of a full compile, after `patched` in the same folder."""
        objects = shutil.copytree(self.root / "objects", folder / "objects")
        for listing in objects.glob("*.d"):
            if any(Path(name).name in listing.read_text() for name in changes):
                listing.with_suffix(".o").unlink()
        _link(folder / "b", objects, folder / "lib")
        return folder / "lib"

    def observe(self, libraries):
        """What a C++ program prints, with every symbol bound at once."""
        env = {"LD_LIBRARY_PATH": str(libraries), "LD_BIND_NOW": "1"}
        return subprocess.check_output([self.root / "program"], env=env, text=True).split()


def generate(root):
    made = Official(root)
    shutil.copytree(TEMPLATES / "splice", made.source)
    shutil.copytree(
        TEMPLATES / "pytorch/torch",
        made.source / "torch",
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    write(
        made.source,
        {
            "version.txt": "1.13.0a0\n",
            "setup.py": (TEMPLATES / "pytorch/setup.py").read_text(),
        },
    )
    (root / "objects").mkdir()
    _link(made.source, root / "objects", made.libraries)
    stub = ["-xc", made.source / "torch/csrc/stub.c", "-xnone", FLAGS["libtorch_python.so"][-1]]
    links = ["-Llib", "-Wl,-rpath-link,lib"]
    _gxx(
        root,
        "-shared",
        "-fPIC",
        *stub,
        *links,
        "-ltorch_python",
        "-Wl,-rpath,$ORIGIN/lib",
        "-o_C.so",
    )
    _gxx(root, made.source / "program.cpp", *links, "-ltorch_cpu", "-o", "program")
    return made
