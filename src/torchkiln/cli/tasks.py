"""The Invoke tasks. `tasks.py` imports them, and `torchkiln` runs the same ones."""

import sys
from collections.abc import Sequence
from inspect import Parameter, Signature
from typing import Any

from invoke.context import Context
from invoke.exceptions import Exit
from invoke.tasks import Task

from torchkiln.cli.flags import BUILD_FLAGS, FLAGS, STAGE_FLAGS

__all__ = [
    "build",
    "clean",
    "clone",
    "compile",
    "diagnose",
    "diff",
    "doctor",
    "fetch",
    "image",
    "init",
    "inspect",
    "libtorch",
    "patch",
    "plan",
    "publish",
    "repack",
    "shell",
    "smoke",
    "status",
    "sync_submodules",
    "tag",
    "validate",
]


def _task(name: str, flags: Sequence[str], summary: str, example: str) -> Task[Any]:
    declared = {flag.replace("-", "_"): FLAGS[flag] for flag in [*flags, "json"]}

    def body(context: Context, **values: Any) -> None:
        # Invoke turns the bytecode cache off, which would cost every run a second.
        sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
        # Late, so that --help and --list stay quick.
        from torchkiln.cli.execute import execute

        given = {
            key.replace("_", "-"): v for key, v in values.items() if v not in (None, False, [])
        }
        argv = context.config.get("torchkiln_argv", sys.argv[1:])
        chain = _tasks_in(argv)
        if len(chain) > 1 and "--json" in argv:
            given["json"] = True  # It went to a later task, which will not run.
        is_dry = context.config.run.dry
        if is_dry and name == "clean":
            given["dry"], is_dry = True, False  # Everywhere else it means plan.
        if code := execute(name, given, is_dry, chain):
            raise Exit(code=code)

    # Invoke takes a flag's type from its default. With None, a hash such as 0123456 stays text.
    kind = Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        Parameter(key, kind, default=False if flag.kind == "switch" else None)
        for key, flag in declared.items()
    ]
    body.__signature__ = Signature([Parameter("context", kind), *parameters])  # type: ignore[attr-defined]
    body.__name__ = name.replace("-", "_")
    program = "torchkiln" if name == "init" else "invoke"
    body.__doc__ = f"{summary}\n\nExample: {program} {name} {example}"
    return Task(
        body,
        auto_shortflags=False,
        help={key: flag.help for key, flag in declared.items()},
        iterable=[key for key, flag in declared.items() if flag.kind == "repeats"],
    )


def _tasks_in(argv: Sequence[str]) -> list[str]:
    """Our tasks on a command line. A flag's value may have a task's name, as in --route compile."""
    with_value = {f"--{name}" for name, flag in FLAGS.items() if flag.kind != "switch"}
    return [
        word
        for before, word in zip(["", *argv], argv, strict=False)
        if word.replace("-", "_") in __all__ and before not in with_value
    ]


_EXAMPLE = "--commit v2.0.0 --patch my.patch"

clone = _task(
    "clone", STAGE_FLAGS, "Fetch the source and check out its commit.", "--commit 8619230"
)
patch = _task("patch", STAGE_FLAGS, "Apply the patches, but for those in submodules.", _EXAMPLE)
sync_submodules = _task(
    "sync-submodules", STAGE_FLAGS, "Fill in the submodules, and patch them.", _EXAMPLE
)
tag = _task("tag", STAGE_FLAGS, "Tag the patched source with the wheel's version.", _EXAMPLE)
image = _task("image", STAGE_FLAGS, "Prepare the builder and check its toolchain.", _EXAMPLE)
compile = _task("compile", STAGE_FLAGS, "Compile, as far as a raw wheel.", _EXAMPLE)
repack = _task(
    "repack",
    (*STAGE_FLAGS, "out", "wheel", "libs"),
    "Make a wheel self-contained: this build's, or any with --wheel.",
    "--wheel raw/torch-2.0.0-cp39-cp39-linux_x86_64.whl --libs /usr/local/cuda-11.7",
)
smoke = _task(
    "smoke",
    ("wheel", "arch", "require-gpu", "config", "offline"),
    "Install a wheel in a fresh environment and try it.",
    "--wheel dist/torch-2.0.0+cu117.acme.1-cp39-cp39-manylinux_2_17_x86_64.whl --require-gpu",
)
libtorch = _task(
    "libtorch",
    ("wheel", "libs", "out"),
    "Cut the LibTorch zip from a wheel.",
    "--wheel dist/torch-2.0.0+cu117.acme.1-cp39-cp39-manylinux_2_17_x86_64.whl",
)
plan = _task(
    "plan", BUILD_FLAGS, "Show what build would do, and why.", '--commit v2.0.0 --gpu "V100"'
)
build = _task("build", BUILD_FLAGS, "From a commit and patches to a tested wheel.", _EXAMPLE)
inspect = _task(
    "inspect",
    ("wheel", "gpu"),
    "Say what a wheel holds and which cards it runs on, without installing it.",
    '--wheel dist/torch.whl --gpu "GTX 1080"',
)
diff = _task(
    "diff",
    ("wheel", "against"),
    "Compare a wheel with another, or with the official one.",
    "--wheel dist/torch.whl --against official",
)
validate = _task(
    "validate",
    ("wheels", "config", "require-gpu", "report", "offline"),
    "The release gate: check a folder of wheels, and write reports.",
    "--wheels dist --require-gpu",
)
publish = _task(
    "publish",
    ("wheels", "report", "out"),
    "Add validated wheels to a static package index.",
    "--wheels dist --out /srv/torch",
)
diagnose = _task("diagnose", ("log",), "Find the first real error in a log.", "--log build.log")
doctor = _task("doctor", (), "Say what this machine can build, and what it lacks.", "--json")
shell = _task("shell", STAGE_FLAGS, "Open a shell in the build's environment.", _EXAMPLE)
fetch = _task(
    "fetch",
    (*STAGE_FLAGS, "out"),
    "Gather all that a build needs into one folder, for --offline.",
    f"{_EXAMPLE} --out /media/usb/kiln",
)
status = _task("status", (), "Show the builds, their stages and their disk use.", "--json")
clean = _task(
    "clean",
    ("also",),
    "Free disk space. Compiled work and caches stay, unless --also names them.",
    "--also trees --dry",
)
init = _task("init", (), "Make this folder a project, with tasks, sessions and a config.", "--json")
