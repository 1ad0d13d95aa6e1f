"""`build`, and the tasks that go part of its way with a builder."""

from torchkiln.cli import given
from torchkiln.model.config import Config
from torchkiln.support.errors import refusal
from torchkiln.workflows import build as building
from torchkiln.workflows import settings
from torchkiln.workflows.result import Result


def build(flags: given.Flags, result: Result) -> None:
    config, delivery = given.config(flags), given.delivery(flags)
    given.require_fetched(config, result, delivery.smoke)
    building.build(config, settings.workspace(), delivery, result)


def repack(flags: given.Flags, result: Result) -> None:
    build({**flags, "no-smoke": True}, result)


def image(flags: given.Flags, result: Result) -> None:
    building.prepare_builders(_to_compile(flags, result), settings.workspace(), result)


def compile(flags: given.Flags, result: Result) -> None:
    building.compile_only(_to_compile(flags, result), settings.workspace(), result)


def shell(flags: given.Flags, result: Result) -> None:
    if "json" in flags:
        raise refusal("usage", "A shell's output is no JSON.", "Leave --json out.")
    building.open_shell(_to_compile(flags, result), settings.workspace(), result)


def _to_compile(flags: given.Flags, result: Result) -> Config:
    config = given.config(flags)
    given.require_fetched(settings.compiling(config), result)
    return config
