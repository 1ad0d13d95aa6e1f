"""A compiler like the official build's, and its runs."""

import os
import re
import shlex
import threading
from bisect import bisect_left
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextvars import copy_context
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TypeVar

from torchkiln.catalog import build, conda, splice
from torchkiln.model.facts import Facts
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.target import Target, numbers
from torchkiln.routes.splice import downloads
from torchkiln.routes.splice.affected import Unit
from torchkiln.routes.splice.refusals import unsafe
from torchkiln.routes.splice.trees import SOURCE
from torchkiln.routes.splice.unpacked import HEADERS, Unpacked, gcc_version
from torchkiln.support import events, files, process, store

_T = TypeVar("_T")
_WHEEL, _PYTHON, _CUDA = "kiln-wheel", "kiln-python", "kiln-cuda"
_SLEEF, _MKL = "kiln-sleef", "kiln-mkl"
_SEPARATE = ["-ffunction-sections", "-fdata-sections"]
_LISTED = re.compile(r" *([0-9a-f]+):\t")
_FUNCTION = re.compile(rb"^\t\.type\t(\S+), @function$", re.MULTILINE)
_ADDRESS_OF = re.compile(rb"^\tleaq\t([\w.]+)(\(%rip\), %\w+)$", re.MULTILINE)


class CompileError(Exception):
    def __init__(self, unit: Unit, outcome: process.Outcome) -> None:
        super().__init__(outcome.text)
        self.unit = unit
        self.lines = [
            line.replace(f"{SOURCE}/", "").replace(f"{_WHEEL}/", f"{HEADERS}/")
            for line in outcome.tail
        ]


@dataclass(frozen=True)
class Compiler:
    program: Path
    banner: str

    def run(
        self, words: Sequence[str | Path], cwd: Path, record: Path | None = None
    ) -> process.Outcome:
        # CPATH and its like would change what is compiled.
        env = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C", "TMPDIR": str(cwd)}
        return process.run([self.program, *words], cwd=cwd, env=env, record=record)

    def system_library(self, name: str) -> Path | None:
        path = Path(self.run([f"-print-file-name={name}"], self.program.parent).text)
        return path if path.is_absolute() else None

    def _tool(self, name: str, words: Sequence[str | Path]) -> list[str]:
        """The output of one of the binutils beside it."""
        program = self.program.with_name(re.sub(r"[gc]\+\+.*", name, self.program.name))
        lines: list[str] = []
        outcome = process.run([program, *words], on_line=lines.append)
        if not outcome.ok:
            raise unsafe(f"{program} failed", outcome.tail[-5:])
        return lines

    def demangled(self, names: Sequence[str]) -> list[str]:
        batches = (names[start : start + 100] for start in range(0, len(names), 100))
        return [line for batch in batches for line in self._tool("c++filt", ["--", *batch])]

    def instructions(self, folder: Path, runs: Sequence[bytes]) -> list[list[int]]:
        """Where each instruction starts, in each run of code."""
        if not any(runs):
            return [[] for _ in runs]
        (folder / "code").write_bytes(b"".join(runs))
        options = ["-Dz", "--no-show-raw-insn", "-bbinary", "-mi386:x86-64", str(folder / "code")]
        listed = filter(None, map(_LISTED.match, self._tool("objdump", options)))
        starts = [int(found[1], 16) for found in listed]
        return [
            [at - begin for at in starts[bisect_left(starts, begin) : bisect_left(starts, end)]]
            for begin, end in pairwise(accumulate(map(len, runs), initial=0))
        ]


def compiler_for(official: Unpacked, facts: Facts, target: Target) -> Compiler:
    """This machine's, if it is the very one. Else the same version from conda-forge."""
    for each in facts.machine.compilers:
        if each.is_gcc and (own := _compiler(Path(each.cxx))).banner == official.compiler:
            return own
    platform = conda.platform(target.platform)
    assert platform
    glibc = conda.oldest_glibc()
    if official.newest_glibc > numbers(glibc):
        glibc = conda.glibc(official.wheel.version.public, target.cuda)
    version = "{}.{}".format(*gcc_version(official.compiler))
    specs = [f"gxx_impl_{platform.subdir} {version}.*"]
    if not (triplet := splice.triplet_with_own_glibc(version)):
        triplet = platform.triplet
        specs.append(f"sysroot_{platform.subdir} {glibc}.*")
    prefix = downloads.from_conda_forge(specs, facts.workspace, glibc)
    return _compiler(prefix / "bin" / f"{triplet}-g++")


def _compiler(program: Path) -> Compiler:
    first = next(iter(process.run([program, "--version"]).tail), "")
    return Compiler(program, first.partition(" ")[2])


class Compiles:
    """Each is kept under its preprocessed text, so an unpatched file is compiled only once."""

    def __init__(
        self, compiler: Compiler, official: Unpacked, facts: Facts, needs_mkl: bool
    ) -> None:
        self._compiler, self._official, self._workspace = compiler, official, facts.workspace
        self._needs_mkl = needs_mkl
        self._records: set[Path] = set()
        self._is_stopped = False

    def run_all(self, jobs: Sequence[Callable[[], _T]], workers: int) -> list[_T]:
        """The first error, or Ctrl-C, ends the compilers that are still running."""
        self._is_stopped = False
        with ThreadPoolExecutor(workers) as pool:
            futures = [pool.submit(copy_context().run, job) for job in jobs]
            try:
                for done, future in enumerate(as_completed(futures), 1):
                    future.result()
                    events.progress("compiling", done, len(futures))
            finally:
                self._is_stopped = True
                for record in list(self._records):
                    process.end_recorded(record, record.parent)
        return [future.result() for future in futures]

    def lay_out(self, folder: Path, units: Sequence[Unit]) -> None:
        """All paths are relative to the folder, so that none of this machine's gets in."""
        (folder / _WHEEL).symlink_to(self._official.folder / HEADERS)
        if self._official.lacks_sleef_header and any(unit.needs_newer_cpu for unit in units):
            sleef = downloads.from_conda_forge([splice.sleef()], self._workspace)
            (folder / _SLEEF).symlink_to(sleef / "include")
        if self._needs_mkl:
            downloads.write_mkl_headers(self._official.wheel, self._workspace, folder / _MKL)
        if any(splice.uses_python(unit.library) for unit in units):
            wheel = self._official.wheel
            (folder / _PYTHON).symlink_to(downloads.python_headers(wheel, self._workspace))
            downloads.write_cuda_headers(wheel, self._workspace, folder / _CUDA)

    def flags(self, unit: Unit) -> list[str]:
        wheel = self._official.wheel
        release = wheel.version.public
        own = splice.flags(release, wheel.target.cuda, unit.library, unit.variant)
        return [*self._official.flags, f"-std=gnu++{build.cxx_standard(release)}", *own, "-w"]

    def _reading(self, unit: Unit) -> list[str]:
        folders = [f"{SOURCE}/{name}".removesuffix("/.") for name in splice.include_folders()]
        folders += [_WHEEL, _SLEEF, _MKL]
        if splice.uses_python(unit.library):
            folders += [_PYTHON, _CUDA]
        return [*self.flags(unit), *(f"-I{each}" for each in folders), f"{SOURCE}/{unit.path}"]

    def command(self, unit: Unit) -> str:
        """For people to read."""
        return shlex.join([self._compiler.program.name, "-c", *self.flags(unit), unit.path])

    def check_syntax(self, unit: Unit, folder: Path) -> None:
        self._run(unit, ["-fsyntax-only", "-xc++", "-fmax-errors=3", *self._reading(unit)], folder)

    def object_file(self, unit: Unit, folder: Path) -> Path:
        path = folder / f"{fingerprint(unit)}.ii"
        self._run(unit, ["-E", *self._reading(unit), "-o", path.name], folder)
        path.write_bytes(self._with_official_paths(unit, path.read_bytes()))
        flags = [each for each in self.flags(unit) if each[:2] not in ("-D", "-U")] + _SEPARATE
        key = fingerprint(files.sha256(path), flags, self._compiler.banner)
        kept = self._workspace.stage("objects", key)

        def make() -> store.Stored:
            assembly, made = path.with_suffix(".s"), kept / "file.o"
            self._run(unit, ["-S", "-fmax-errors=3", *flags, path.name], folder)
            assembly.write_bytes(_with_own_addresses_open(assembly.read_bytes()))
            self._run(unit, ["-c", assembly.name, "-o", made], folder)
            assembly.unlink()
            return store.Stored(made)

        stored = store.once(kept, make)
        path.unlink()
        return stored.path

    def _with_official_paths(self, unit: Unit, text: bytes) -> bytes:
        """Messages hold `__FILE__`, and its length shapes the code around them."""
        official, top = self._official, self._official.source_folder
        generated = "aten/src/" if top == "../" else f"{top}build/aten/src/"
        in_variant = unit.path.removesuffix(unit.path.rpartition("/")[2]) + unit.file_name
        own = official.spelling(unit.library, in_variant)
        own = own or official.spelling(unit.library, unit.path) or top + unit.path
        # The first line names the file, for the symbol table and for its initialiser.
        text = re.sub(rb'"[^"]*"', f'"{unit.file_name}"'.encode(), text, count=1)
        for ours, theirs in {
            f"{SOURCE}/{unit.path}": own,
            f"{SOURCE}/": top,
            f"{_WHEEL}/ATen/": f"{generated}ATen/",
            f"{_WHEEL}/": top,
        }.items():
            text = text.replace(ours.encode(), theirs.encode())
        return text

    def _run(self, unit: Unit, words: Sequence[str | Path], folder: Path) -> None:
        if self._is_stopped:
            raise CancelledError
        record = folder / f"{threading.get_ident()}.pid"
        self._records.add(record)
        outcome = self._compiler.run(words, folder, record)
        if not outcome.ok:
            files.require_space(folder)
            raise CompileError(unit, outcome)


def _with_own_addresses_open(assembly: bytes) -> bytes:
    """A function that takes its own address must get the old one, which others compare it with.
    The assembler would fill that in itself, and leave no relocation."""
    functions = set(_FUNCTION.findall(assembly))

    def through_relocation(found: re.Match[bytes]) -> bytes:
        explicit = b"\tleaq\t0%s\n\t.reloc\t.-4, R_X86_64_PC32, %s-4" % (found[2], found[1])
        return explicit if found[1] in functions else found[0]

    return _ADDRESS_OF.sub(through_relocation, assembly)
