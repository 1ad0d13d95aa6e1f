"""Every task, declared once. This module stays light: --help imports it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from torchkiln.cli.flags import STAGE_FLAGS


@dataclass(frozen=True)
class Spec:
    name: str
    # `module:function` in summaries/, which shows its result. It is imported only when it runs.
    shown_by: str
    summary: str
    example: str
    flags: tuple[str, ...] = ()
    required: str | None = None
    # Keys that its JSON has even if it stopped with no result.
    lists: tuple[str, ...] = ()
    # `module:function`, for a task that `torchkiln.api` does not have.
    private: str | None = None

    @property
    def function(self) -> str:
        return self.private or f"torchkiln.api:{self.name.replace('-', '_')}"

    @property
    def has_plan(self) -> bool:
        own = set(self.flags) - {*_BUILD_FLAGS, "package", "show-env", "wheel", "libs"}
        return {"commit", "route"} <= set(self.flags) and not own

    def example_for(self, program: str) -> str:
        return f"{program} {self.name} {self.example}".rstrip()


_PATCHED = "--commit v2.0.0 --patch my.patch"
_WHEEL = "--wheel dist/torch-*.whl"
_BUILD_FLAGS = (*STAGE_FLAGS, "require-gpu", "no-smoke", "out")


def _stage(name: str, shown_by: str, summary: str, **more: Any) -> Spec:
    return Spec(name, shown_by, summary, _PATCHED, STAGE_FLAGS, **more)


_IN_ORDER = (
    Spec(
        "init",
        "init:show",
        "Make this folder a project, with tasks, sessions, a config and a CI workflow.",
        "--commit v2.6.0 --python 3.12 --cuda 12.4",
        ("commit", "python", "cuda"),
    ),
    Spec(
        "doctor",
        "doctor:show",
        "Say what this machine can build, and what it lacks.",
        "",
    ),
    Spec(
        "plan",
        "plan:show",
        "Show what build would do, and why.",
        '--commit v2.0.0 --gpu "RTX 3090"',
        (*_BUILD_FLAGS, "package", "show-env"),
        lists=("targets",),
    ),
    Spec(
        "build",
        "build:show",
        "From a commit and patches to a tested wheel.",
        _PATCHED,
        (*_BUILD_FLAGS, "package"),
        lists=("artifacts", "checks", "compiles"),
    ),
    Spec(
        "extend",
        "build:show",
        "Build torchvision, torchaudio or any extension for a torch wheel.",
        f"{_WHEEL} --package torchvision",
        (
            *("wheel", "package", "config", "cuda", "arch", "gpu", "builder", "image", "cuda-home"),
            *("route", "label", "env", "jobs", "require-gpu", "no-smoke", "out"),
        ),
        lists=("artifacts", "checks"),
        required="wheel",
    ),
    Spec(
        "edit",
        "series:edit",
        "Make a git checkout with one commit for each patch.",
        "--commit v2.0.0 --route graft --out checkout",
        (*STAGE_FLAGS, "out"),
    ),
    Spec(
        "save",
        "series:save",
        "Write that checkout's commits and uncommitted work as patches.",
        "--source checkout --out patches/v2.0.0",
        ("source", "out"),
        lists=("patches",),
    ),
    Spec(
        "rebase",
        "series:rebase",
        "Carry the patches to another ref, by three-way merge.",
        "--commit v2.0.0 --onto v2.1.0",
        (*STAGE_FLAGS, "onto", "onto-wheel", "out"),
        lists=("patches",),
    ),
    _stage("clone", "stage:clone", "Fetch the source and check out its commit."),
    _stage("patch", "stage:show", "Apply the patches, except those in submodules."),
    _stage("sync-submodules", "stage:show", "Fill in the submodules, and patch them."),
    _stage("tag", "stage:show", "Tag the patched source with the wheel's version."),
    _stage("image", "stage:show", "Prepare the builder and check its toolchain."),
    _stage(
        "compile",
        "build:compile",
        "Compile a raw wheel, even where a graft would do.",
        lists=("compiles",),
    ),
    Spec(
        "repack",
        "build:show",
        "Make a wheel self-contained: this build's, or any with --wheel.",
        _PATCHED,
        (*STAGE_FLAGS, "out", "wheel", "libs"),
        lists=("artifacts", "compiles"),
    ),
    Spec(
        "smoke",
        "wheel:smoke",
        "Install a wheel in a fresh environment and try it.",
        f"{_WHEEL} --require-gpu",
        ("wheel", "arch", "require-gpu", "config", "offline"),
        lists=("checks",),
        required="wheel",
    ),
    Spec(
        "libtorch",
        "wheel:libtorch",
        "Cut the LibTorch zip from a wheel.",
        _WHEEL,
        ("wheel", "libs", "out"),
        lists=("artifacts",),
        required="wheel",
    ),
    Spec(
        "inspect",
        "inspect:show",
        "Say what a wheel holds, and which cards it runs on.",
        f'{_WHEEL} --gpu "GTX 1080"',
        ("wheel", "gpu"),
        required="wheel",
    ),
    Spec(
        "diff",
        "diff:show",
        "Compare a wheel with another, or with the official one.",
        f"{_WHEEL} --against official",
        ("wheel", "against", "lines"),
        required="wheel",
    ),
    Spec(
        "validate",
        "validate:show",
        "The release gate: check a folder of wheels, and write reports.",
        "--wheels dist --require-gpu",
        ("wheels", "config", "require-gpu", "report", "tests-only", "offline"),
        lists=("checks",),
    ),
    Spec(
        "publish",
        "publish:show",
        "Add validated wheels to a static package index.",
        "--wheels dist --out /srv/torch",
        ("wheels", "report", "out"),
        required="out",
    ),
    Spec(
        "fetch",
        "fetch:show",
        "Gather all that a build needs into one folder, for --offline.",
        f"{_PATCHED} --out /media/usb/kiln",
        (*STAGE_FLAGS, "package", "out"),
        required="out",
    ),
    Spec(
        "bisect",
        "bisect:show",
        "Find the first commit on whose wheel your test fails.",
        '--good v2.0.0 --bad v2.1.0 --test "python repro.py"',
        (*_BUILD_FLAGS, "good", "bad", "test"),
        lists=("steps",),
    ),
    Spec(
        "diagnose",
        "diagnose:show",
        "Find the first real error in a log.",
        "--log build.log",
        ("log", "wheel"),
        required="log",
    ),
    _stage(
        "shell",
        "stage:nothing",
        "Open a shell in the build's environment.",
        private="torchkiln.api._compile:shell",
    ),
    Spec(
        "status",
        "status:show",
        "Show the builds, their stages and their disk use.",
        "",
    ),
    Spec(
        "clean",
        "clean:show",
        "Free disk space. Compiled work and caches stay unless named.",
        "--also trees --dry",
        ("also", "dry"),
    ),
)
TASKS = {spec.name: spec for spec in _IN_ORDER}
REPACK_OF_A_WHEEL = Spec(
    "repack",
    "build:show",
    "Make any wheel self-contained. It downloads nothing.",
    "--wheel my-build.whl --libs /usr/local/cuda-11.7",
    ("wheel", "libs", "cuda-libs", "label", "wheel-version", "config", "out"),
    lists=("artifacts", "compiles"),
    required="wheel",
)


def spec_of(task: str, flags: Collection[str]) -> Spec:
    is_of_a_wheel = task == "repack" and ("wheel" in flags or "libs" in flags)
    return REPACK_OF_A_WHEEL if is_of_a_wheel else TASKS[task]


def forms_of(task: str) -> list[Spec]:
    return [spec for spec in (*_IN_ORDER, REPACK_OF_A_WHEEL) if spec.name == task]
