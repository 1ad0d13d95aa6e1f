"""Every task, declared once. This module stays light: --help imports it."""

from collections.abc import Collection
from dataclasses import dataclass

from torchkiln.cli.flags import STAGE_FLAGS


@dataclass(frozen=True)
class Spec:
    name: str
    # `module:function` in commands/. It is imported only when it runs.
    function: str
    summary: str
    example: str
    flags: tuple[str, ...] = ()
    required: str | None = None
    # If not, a `clean` cannot harm the task, and it works where there can be no workspace.
    holds_workspace: bool = True

    @property
    def has_plan(self) -> bool:
        return "commit" in self.flags

    def example_for(self, program: str) -> str:
        return f"{program} {self.name} {self.example}".rstrip()


_PATCHED = "--commit v2.0.0 --patch my.patch"
_WHEEL = "--wheel dist/torch-*.whl"
_BUILD_FLAGS = (*STAGE_FLAGS, "require-gpu", "no-smoke", "out")


def _stage(name: str, function: str, summary: str) -> Spec:
    return Spec(name, function, summary, _PATCHED, STAGE_FLAGS)


_IN_ORDER = (
    Spec(
        "init",
        "init:run",
        "Make this folder a project, with tasks, sessions and a config.",
        "",
        holds_workspace=False,
    ),
    Spec(
        "doctor",
        "doctor:run",
        "Say what this machine can build, and what it lacks.",
        "",
        holds_workspace=False,
    ),
    Spec(
        "plan",
        "plan:run",
        "Show what build would do, and why.",
        '--commit v2.0.0 --gpu "RTX 3090"',
        _BUILD_FLAGS,
    ),
    Spec(
        "build",
        "build:build",
        "From a commit and patches to a tested wheel.",
        _PATCHED,
        _BUILD_FLAGS,
    ),
    _stage("clone", "source:clone", "Fetch the source and check out its commit."),
    _stage("patch", "source:patch", "Apply the patches, but for those in submodules."),
    _stage("sync-submodules", "source:sync_submodules", "Fill in the submodules, and patch them."),
    _stage("tag", "source:tag", "Tag the patched source with the wheel's version."),
    _stage("image", "build:image", "Prepare the builder and check its toolchain."),
    _stage("compile", "build:compile", "Compile a raw wheel, even where a graft would do."),
    Spec(
        "repack",
        "build:repack",
        "Make a wheel self-contained: this build's, or any with --wheel.",
        _PATCHED,
        (*STAGE_FLAGS, "out", "wheel", "libs"),
    ),
    Spec(
        "smoke",
        "wheel:smoke",
        "Install a wheel in a fresh environment and try it.",
        f"{_WHEEL} --require-gpu",
        ("wheel", "arch", "require-gpu", "config", "offline"),
        required="wheel",
    ),
    Spec(
        "libtorch",
        "wheel:libtorch",
        "Cut the LibTorch zip from a wheel.",
        _WHEEL,
        ("wheel", "libs", "out"),
        required="wheel",
        holds_workspace=False,
    ),
    Spec(
        "inspect",
        "inspect:run",
        "Say what a wheel holds, and which cards it runs on.",
        f'{_WHEEL} --gpu "GTX 1080"',
        ("wheel", "gpu"),
        required="wheel",
        holds_workspace=False,
    ),
    Spec(
        "diff",
        "diff:run",
        "Compare a wheel with another, or with the official one.",
        f"{_WHEEL} --against official",
        ("wheel", "against"),
        required="wheel",
    ),
    Spec(
        "validate",
        "validate:run",
        "The release gate: check a folder of wheels, and write reports.",
        "--wheels dist --require-gpu",
        ("wheels", "config", "require-gpu", "report", "offline"),
    ),
    Spec(
        "publish",
        "publish:run",
        "Add validated wheels to a static package index.",
        "--wheels dist --out /srv/torch",
        ("wheels", "report", "out"),
        required="out",
        holds_workspace=False,
    ),
    Spec(
        "fetch",
        "fetch:run",
        "Gather all that a build needs into one folder, for --offline.",
        f"{_PATCHED} --out /media/usb/kiln",
        (*STAGE_FLAGS, "out"),
        required="out",
    ),
    Spec(
        "diagnose",
        "diagnose:run",
        "Find the first real error in a log.",
        "--log build.log",
        ("log",),
        required="log",
        holds_workspace=False,
    ),
    _stage("shell", "build:shell", "Open a shell in the build's environment."),
    Spec(
        "status",
        "status:run",
        "Show the builds, their stages and their disk use.",
        "",
        holds_workspace=False,
    ),
    Spec(
        "clean",
        "clean:run",
        "Free disk space. Compiled work and caches stay unless named.",
        "--also trees --dry",
        ("also", "dry"),
        holds_workspace=False,
    ),
)
TASKS = {spec.name: spec for spec in _IN_ORDER}
REPACK_OF_A_WHEEL = Spec(
    "repack",
    "wheel:repack",
    "Make any torch wheel self-contained. It downloads nothing.",
    "--wheel my-build.whl --libs /usr/local/cuda-11.7",
    ("wheel", "libs", "cuda-libs", "label", "wheel-version", "config", "out"),
    required="wheel",
    holds_workspace=False,
)


def spec_of(task: str, flags: Collection[str]) -> Spec:
    is_of_a_wheel = task == "repack" and ("wheel" in flags or "libs" in flags)
    return REPACK_OF_A_WHEEL if is_of_a_wheel else TASKS[task]


def forms_of(task: str) -> list[Spec]:
    return [spec for spec in (*_IN_ORDER, REPACK_OF_A_WHEEL) if spec.name == task]
