"""Chooses the most isolated place to run a wheel in. The lack of a container never fails it."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from torchkiln.builders import pythons
from torchkiln.catalog import smoke as catalog
from torchkiln.model.config import ON_THIS_MACHINE
from torchkiln.model.results import Finding, warning
from torchkiln.model.workspace import Workspace
from torchkiln.packages.wheel import PackageWheel
from torchkiln.smoke.installed import Installed
from torchkiln.smoke.results import CheckResult
from torchkiln.smoke.runners import ContainerRunner, HostRunner, Runner
from torchkiln.support.errors import KilnError

if TYPE_CHECKING:
    from torchkiln.builders.engine import Engine

_STARTS = "import ctypes"
_FINDS_THE_DRIVER = "import ctypes; ctypes.CDLL('libcuda.so.1')"


@dataclass(frozen=True)
class Runners:
    main: Runner
    # For what needs a GPU, and for what needs a compiler or the user's own tools.
    with_gpu: Runner | None
    with_tools: Runner
    # The container, or why there is none.
    description: str

    @property
    def is_container(self) -> bool:
        return isinstance(self.main, ContainerRunner)


def check_clean_room(runners: Runners, outside: Sequence[str], imports: bool) -> CheckResult:
    """`outside` names the checks that had to run on this machine."""
    if not runners.is_container:
        return CheckResult("skipped", f"the checks ran on this machine: {runners.description}")
    if not imports:
        return CheckResult("failed", f"torch does not import in {runners.description}")
    exceptions = f", except {', '.join(outside)}" if outside else ""
    return CheckResult("passed", f"the checks ran in {runners.description}{exceptions}")


class _Unavailable(Exception):
    """Its arguments are the reason, and then the evidence."""


def has_engine(image: str | None) -> bool:
    if image == ON_THIS_MACHINE:
        return False
    # Late: the SDK is slow to import, and a plan does without it.
    from torchkiln.builders import engine

    return engine.answers()


class RunnerFinder:
    """In two steps: the Python is chosen before the wheel is installed, and the image after."""

    def __init__(
        self,
        wheel: PackageWheel,
        image: str | None,
        library_folders: Sequence[Path],
        emulator: Sequence[str],
    ) -> None:
        self._wheel = wheel
        self._image = image
        self._folders = library_folders
        self._host = HostRunner(wheel.target, library_folders)
        self._engine: Engine | None = None
        self._why_not = f"emulated by {emulator[0]}" if emulator else "no container engine answers"
        self.findings: list[Finding] = []

    def python(self, workspace: Workspace) -> Path:
        version = self._wheel.target.python
        if self._wheel.target.system != "linux":
            self._why_not = "containers are for Linux wheels"
        elif self._image == ON_THIS_MACHINE:
            self._why_not = "the config asks for that"
        elif self._leaves_out and not (self._image or self._built_in):
            self._why_not = "the wheel leaves libraries to the system"
        elif has_engine(self._image):
            from torchkiln.builders.engine import Engine

            try:
                self._engine = Engine()
                return pythons.for_container(version, workspace) / "bin" / "python"
            except KilnError as problem:
                self._fall_back_to_host("a container could not be prepared", *_lines(problem))
        return pythons.runner(version, workspace)

    def runners(self, python: Path, installed: Installed, scratch: Path, has_gpu: bool) -> Runners:
        try:
            if self._engine:
                return self._in_container(self._engine, python, installed, scratch, has_gpu)
        except _Unavailable as problem:
            self._fall_back_to_host(*problem.args)
        except KilnError as problem:
            self._fall_back_to_host("the engine could not start a container", *_lines(problem))
        return Runners(self._host, self._host, self._host, self._why_not)

    @property
    def _leaves_out(self) -> bool:
        provenance = self._wheel.provenance
        by_system = provenance.get("cuda_libs") == "system" and self._wheel.target.has_cuda
        return by_system or bool(provenance.get("left_to_system"))

    @property
    def _built_in(self) -> str:
        toolchain = self._wheel.provenance.get("toolchain")
        return str(toolchain.get("image", "")) if isinstance(toolchain, dict) else ""

    def _fall_back_to_host(self, reason: str, *evidence: str) -> None:
        self._engine, self._why_not = None, reason
        self.findings.append(
            warning(
                "clean-room-unavailable",
                f"The checks ran on this machine, not in a container: {reason}.",
                "Name an image that the engine has as `image` under the config's [test], or "
                f'set it to "{ON_THIS_MACHINE}".',
                evidence,
            )
        )

    def _in_container(
        self, engine: "Engine", python: Path, installed: Installed, scratch: Path, has_gpu: bool
    ) -> Runners:
        from torchkiln.builders.engine import ContainerOptions

        engine.remove_orphans()
        name = self._choose_image(engine, installed)
        prefix = python.resolve().parent.parent
        is_bare = not self._leaves_out
        mounts: dict[PurePath, Path] = {scratch: scratch}
        mounts[prefix] = (
            _without_compiler_runtimes(prefix, scratch / "python") if is_bare else prefix
        )
        # The folders are those of the place that the wheel was linked in.
        folders = () if self._image else self._folders
        runner = ContainerRunner(
            engine, ContainerOptions(name, mounts), engine.image_env(name), folders
        )
        if not (started := runner.check([str(python), "-c", _STARTS], scratch, {})).ok:
            raise _Unavailable(f"Python does not start in {name}", *started.tail[-5:])
        with_gpu = self._with_gpu(runner, python, scratch) if has_gpu else None
        runner = with_gpu or runner
        if is_bare:
            kind = "a container" if self._image else "a bare container"
            return Runners(runner, with_gpu or self._host, self._host, f"{kind} of {name}")
        # This machine may lack what the wheel leaves out.
        kind = name if self._image else "the image that it was compiled in"
        description = f"a container of {kind}, for the libraries that it leaves to the system"
        return Runners(runner, with_gpu if has_gpu else runner, runner, description)

    def _choose_image(self, engine: "Engine", installed: Installed) -> str:
        if self._leaves_out and not self._image:
            # A wheel does not get to name what is pulled.
            if not engine.find(self._built_in):
                raise _Unavailable("the engine lacks the image that the wheel was compiled in")
            return self._built_in
        glibc = installed.glibc()
        names = (self._image,) if self._image else catalog.bare_images(glibc)
        if not names:
            raise _Unavailable(f"the catalog has no image with glibc {glibc}")
        problems = []
        for name in sorted(names, key=lambda name: not engine.find(name)):
            if engine.find(name) or not (errors := engine.pull(name)):
                return name
            problems += [f"{name}: {error}" for error in errors]
        raise _Unavailable(f"the engine cannot pull {' or '.join(names)}", *problems)

    def _with_gpu(
        self, runner: ContainerRunner, python: Path, scratch: Path
    ) -> ContainerRunner | None:
        runner = replace(runner, setting=replace(runner.setting, has_gpus=True))
        try:
            outcome = runner.check([str(python), "-c", _FINDS_THE_DRIVER], scratch, {})
            if outcome.ok:
                return runner
            evidence = list(outcome.tail[-3:])
        except KilnError as problem:
            evidence = _lines(problem)
        self.findings.append(
            warning(
                "clean-room-without-gpu",
                "The engine cannot pass this machine's GPU into a container.",
                "Install the NVIDIA Container Toolkit, and restart the engine.",
                evidence,
            )
        )
        return None


def _without_compiler_runtimes(prefix: Path, copy: Path) -> Path:
    runtimes = shutil.ignore_patterns(*catalog.compiler_runtimes())
    return shutil.copytree(
        prefix,
        copy,
        symlinks=True,
        ignore=lambda folder, names: (
            runtimes(folder, names) if Path(folder) == prefix / "lib" else ()
        ),
        copy_function=os.link,
    )


def _lines(problem: KilnError) -> list[str]:
    return [line for each in problem.findings for line in (each.message, *each.evidence)]
