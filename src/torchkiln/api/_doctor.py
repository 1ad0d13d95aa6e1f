"""`doctor`: what this machine can build, and what it lacks for the rest."""

import shutil
from dataclasses import dataclass, field, replace

from torchkiln.api._task import Result, task
from torchkiln.builders.table import BUILDERS
from torchkiln.catalog import releases
from torchkiln.facts.builders import disallowed
from torchkiln.facts.resolve import resolve
from torchkiln.model.config import Config, SourceConfig
from torchkiln.model.facts import Facts
from torchkiln.model.results import info
from torchkiln.model.target import CPU, Target, numbers, variant
from torchkiln.source.tree import tree_of_release
from torchkiln.support import events
from torchkiln.support.errors import failure
from torchkiln.workspace import location


@dataclass(frozen=True)
class Ability:
    cuda: str
    # The newest release that had official wheels for it.
    release: str
    # For each builder: None if it can serve, or why not.
    obstacles: dict[str, str | None]


@dataclass(frozen=True)
class DoctorResult(Result):
    abilities: tuple[Ability, ...]
    details: Facts = field(repr=False, compare=False)


@task
def doctor(*, progress: events.Listener | None = None) -> DoctorResult:
    """Says which builders can serve each CUDA version here."""
    workspace = location.workspace()
    if not shutil.which("git"):
        message = "git is not installed, and every build needs it."
        raise failure("git-missing", message, "Install it.")
    down = {name: why for name, builder in BUILDERS.items() if (why := builder.examine(workspace))}
    # No machine needs every builder.
    events.report(
        *(replace(f, severity="info") if f.severity == "error" else f for f in down.values())
    )
    newest = {
        cuda: release
        for release in sorted(releases.commits(), key=numbers)
        for cuda in (CPU, *releases.series_of(release).cudas)
    }
    facts = resolve(_config(newest[CPU]), workspace, must_clone=False)
    facts = replace(facts, builders_down=down, ruled_out=disallowed())
    abilities = [_ability(cuda, newest[cuda], facts) for cuda in sorted(newest, key=numbers)]
    if lacking := [each.cuda for each in abilities if all(each.obstacles.values())]:
        message = f"No builder here can compile for {', '.join(map(variant, lacking))}."
        fix = "Start Docker, or install that toolkit and a g++ that it accepts."
        events.report(info("target-unserved", message, fix))
    return DoctorResult(tuple(abilities), facts)


def _ability(cuda: str, release: str, facts: Facts) -> Ability:
    source = replace(facts.source, release=release, tree=tree_of_release(release))
    config, facts = _config(release), replace(facts, source=source)
    target = Target(releases.series_of(release).default_python, cuda, facts.machine.platform)
    obstacles = {name: each.why_not(config, facts, target) for name, each in BUILDERS.items()}
    return Ability(cuda, release, obstacles)


def _config(release: str) -> Config:
    return Config(source=SourceConfig(commit=f"v{release}"))
