"""Known problems, one record each.

`diagnose` explains one, `plan` avoids or refuses it if it has `needs`, and `inspect` and repack
quote it. logs.toml says which lines are errors, and context.toml how a log tells its versions.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from torchkiln.catalog.rows import RECALLED, load
from torchkiln.model.target import CPU, minor, numbers

# From a cause of one failure, through a class of failures, to the mere tool that spoke.
Level = Literal["specific", "general", "tool"]
# Versions by the tool's name, and the `system` and `cpu`. What is not known is left out.
Context = Mapping[str, str]

# The topic that holds every record with `needs`, so that a plan loads no other.
VERSIONS = "versions"
# The files under data/problems. Of two records that fit alike, the earlier one counts.
TOPICS = (
    "machine", "signs", "source", "network", VERSIONS, "cuda", "other-gpus", "python", "configure",
    "compile", "link", "install", "gpu", "import", "extensions", "first-use", "generic",
    "last-words",
)  # fmt: skip
_NOT_VERSIONS = ("system", "cpu")


@dataclass(frozen=True)
class Problem:
    name: str
    finding: str
    # `{}` is the pattern's first group. Where the cause names alternatives, the fix serves each.
    cause: str
    fix: str
    # A key of sources.toml. What is only recalled never makes `plan` refuse.
    source: str
    # Where it applies: version ranges by tool, `system`, `cpu`, `gpu`.
    when: Mapping[str, str] = field(default_factory=dict)
    # The versions that avoid it. With `advisory`, `plan` only warns.
    needs: Mapping[str, str] = field(default_factory=dict)
    # A full PyTorch version.
    before: str | None = None
    advisory: bool = False
    # RE2 patterns for the error. Each needs one of the `examples`, which the tests diagnose.
    log: list[str] = field(default_factory=list)
    # A pattern that the rest of the log must fit.
    near: str | None = None
    # How to tell that it is the cause, which is then only likely. Leave it out only if every
    # message that fits `log` proves the cause.
    check: str | None = None
    # A pattern for those of its errors that do prove the cause.
    proof: str | None = None
    level: Level = "specific"
    # The pattern makes a line an error without the word "error"; or with `warns`, a warning.
    alone: bool = False
    warns: bool = False
    # What `--wheel` checks: `finding`, `lacks`, `library`, `glibc`, `abi` or `support`.
    wheel: Mapping[str, str] = field(default_factory=dict)
    examples: list[str] = field(default_factory=list)

    @property
    def is_verified(self) -> bool:
        """Whether breaking its `needs` is known to fail."""
        return self.source != RECALLED and not self.advisory

    def concerns(self, context: Context) -> bool:
        """Whether `when` is known to hold, so that a plan has to meet `needs`."""
        if not all(_holds(key, wanted, context) for key, wanted in self.when.items()):
            return False
        return not self.before or Version(context["torch"]) < Version(self.before)

    def applies(self, context: Context) -> bool | None:
        """Whether `when` holds and `needs` is broken. None if the context does not tell."""
        tests = [_holds(key, wanted, context) for key, wanted in self.when.items()]
        for key, wanted in self.needs.items():
            is_met = _holds(key, wanted, context)
            tests.append(None if is_met is None else not is_met)
        if False in tests:
            return False
        return None if None in tests else True


def _holds(key: str, wanted: str, context: Context) -> bool | None:
    if not (value := context.get(key)):
        return None
    if key in _NOT_VERSIONS or CPU in (wanted, value):
        return value in wanted.split()
    version = minor(value) if key in ("torch", "cuda") else ".".join(map(str, numbers(value)))
    return version in SpecifierSet(wanted) if version else None


@cache
def of_topic(topic: str) -> tuple[Problem, ...]:
    return tuple(Problem(name, **row) for name, row in load(f"problems/{topic}").items())


@cache
def problems() -> tuple[Problem, ...]:
    return tuple(each for topic in TOPICS for each in of_topic(topic))


def problem(name: str) -> Problem:
    return {each.name: each for each in problems()}[name]
