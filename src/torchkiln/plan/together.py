"""The part of preflight that looks at all targets at once."""

from collections.abc import Iterator, Sequence

from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Plan
from torchkiln.model.results import Finding, error
from torchkiln.plan.machine_checks import disk_checks


def whole_matrix_checks(config: Config, facts: Facts, plans: Sequence[Plan]) -> Iterator[Finding]:
    yield from disk_checks(config, facts, plans)
    variants: dict[str, set[str]] = {}
    for plan in plans:
        variants.setdefault(plan.version, set()).add(plan.target.cuda)
    if any(len(each) > 1 for each in variants.values()):
        yield error(
            "version-collision",
            "With one --wheel-version, the wheels of different variants would share a name.",
            "Build one variant at a time, use --label, or give each its version under [target].",
        )
