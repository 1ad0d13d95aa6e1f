"""What this machine can build, and what it lacks for the rest."""

import shutil
from dataclasses import dataclass, replace

from torchkiln.builders import conda_forge, engine
from torchkiln.catalog import releases
from torchkiln.model.config import Config, SourceConfig
from torchkiln.model.facts import Facts
from torchkiln.model.plan import BUILDERS, BuilderName
from torchkiln.model.results import info, warning
from torchkiln.model.target import CPU, Target, numbers
from torchkiln.model.workspace import Workspace
from torchkiln.plan import builder
from torchkiln.source.tree import tree_of_release
from torchkiln.support import events
from torchkiln.support.errors import Refusal, failure
from torchkiln.workflows import planning
from torchkiln.workflows.builder_choice import barred_builders
from torchkiln.workflows.resolve import resolve

_TOOLKITS_HINT = "Start Docker, or install that toolkit and a g++ that it accepts."


@dataclass(frozen=True)
class Ability:
    cuda: str
    # The newest release that had official wheels for it.
    release: str
    # For each builder: None if it can serve, or why not.
    obstacles: dict[BuilderName, str | None]


@dataclass(frozen=True)
class Examination:
    facts: Facts
    free_disk: int
    abilities: list[Ability]


def examine(workspace: Workspace) -> Examination:
    if not shutil.which("git"):
        raise failure(
            "git-missing", "git is not installed, and every build needs it.", "Install it."
        )
    has_engine, has_conda_forge = _engine_answers(), _conda_forge_answers(workspace)
    newest = {
        cuda: release
        for release in sorted(releases.commits(), key=numbers)
        for cuda in (CPU, *releases.series_of(release).cudas)
    }
    any_facts = resolve(_config(newest[CPU]), workspace, must_clone=False)
    machine = replace(any_facts.machine, has_engine=has_engine)
    any_facts = replace(any_facts, machine=machine, ruled_out=barred_builders())
    abilities = []
    for cuda, release in sorted(newest.items(), key=lambda pair: numbers(pair[0])):
        source = replace(any_facts.source, release=release, tree=tree_of_release(release))
        facts = replace(any_facts, source=source)
        target = Target(releases.series_of(release).default_python, cuda, machine.platform)
        obstacles = {
            name: builder.obstacle(name, _config(release), facts, target) for name in BUILDERS
        }
        if not has_conda_forge:
            obstacles["conda"] = "conda-forge does not answer"
        abilities.append(Ability(cuda, release, obstacles))
    if lacking := [each.cuda for each in abilities if all(each.obstacles.values())]:
        message = f"No builder here can compile for {', '.join(lacking)}."
        events.report(info("target-unserved", message, _TOOLKITS_HINT))
    return Examination(any_facts, planning.disk(workspace).free, abilities)


def _config(release: str) -> Config:
    return Config(source=SourceConfig(commit=f"v{release}"))


def _engine_answers() -> bool:
    try:
        engine.Engine()
    except Refusal as problem:
        events.report(*(replace(each, severity="info") for each in problem.findings))
        return False
    return True


def _conda_forge_answers(workspace: Workspace) -> bool:
    try:
        conda_forge.require_reachable(workspace)
    except conda_forge.Unavailable as problem:
        message = "conda-forge does not answer. Every builder takes its Pythons from there."
        fix = f"Check the network. {conda_forge.MIRROR_HINT}"
        events.report(warning("python-unavailable", message, fix, problem.lines))
        return False
    return True
