"""What a splice refuses before its work begins."""

from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding
from torchkiln.source import assemble
from torchkiln.support.errors import Refusal, refusal


def misfits(facts: Facts) -> tuple[Finding, ...]:
    """What does not fit, if the source is at hand: a plan downloads nothing."""
    return tuple(each for each in assemble.misfits(facts, (), {}) if each.severity == "error")


def not_offline() -> Refusal:
    message = "A splice cannot be fetched for, or made on, an offline machine."
    fix = "Splice on a machine with a network and carry the wheel, or use --route compile."
    return refusal("splice-impossible", message, fix)
