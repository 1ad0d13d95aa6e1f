"""`plan`. It is apart from `build`, whose imports take longer than a plan does."""

from torchkiln.cli import given
from torchkiln.workflows import planning, settings
from torchkiln.workflows.result import Result


def run(flags: given.Flags, result: Result) -> None:
    config, delivery = given.config(flags), given.delivery(flags)
    given.require_fetched(config, result, delivery.smoke)
    delivery.require_possible()
    planning.plan(config, settings.workspace(), result)
