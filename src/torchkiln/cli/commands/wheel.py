"""`smoke`, `libtorch` and `repack --wheel`: they work on any torch wheel."""

from pathlib import Path

from torchkiln.cli import given
from torchkiln.workflows import given_wheel, settings
from torchkiln.workflows.result import Result


def smoke(flags: given.Flags, result: Result) -> None:
    wheel, config = given.path(flags["wheel"]), settings.config_of_flags(flags, Path.cwd())
    given_wheel.smoke(wheel, config, "require-gpu" in flags, settings.workspace(), result)


def libtorch(flags: given.Flags, result: Result) -> None:
    given_wheel.libtorch(given.path(flags["wheel"]), _libs(flags), given.out(flags), result)


def repack(flags: given.Flags, result: Result) -> None:
    wheel, config = given.path(flags["wheel"]), settings.config_of_flags(flags, Path.cwd())
    given_wheel.repack(wheel, _libs(flags), config, given.out(flags), result)


def _libs(flags: given.Flags) -> list[Path]:
    return [given.path(each) for each in flags.get("libs", [])]
