"""Splits a matrix into parts whose targets have the same settings, and plans them as one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding
from torchkiln.model.target import Target
from torchkiln.plan.decide import decide
from torchkiln.plan.together import whole_matrix_checks
from torchkiln.support.errors import refusal
from torchkiln.workflows import builder_choice, resolve
from torchkiln.workflows.result import Cell


@dataclass(frozen=True)
class Part:
    config: Config
    facts: Facts


def split(config: Config, facts: Facts) -> list[Part]:
    whole = Part(config, builder_choice.with_builders(config, facts))
    if not (config.matrix.exclude or config.target):
        return [whole]
    targets = [plan.target for plan in decide(config, whole.facts)[0]]
    kept = [target for target in targets if not config.matrix.excludes(target.name)]
    if not kept:
        raise refusal(
            "matrix-empty",
            f"The config excludes {', '.join(target.name for target in targets)}.",
            "Ask for another target, or change `exclude` under [matrix].",
        )
    has_cuda = any(target.has_cuda for target in targets)
    alike = groupby(kept, lambda target: (target.cuda, config.tables_of(target.name)))
    return [_part(config, facts, list(group), has_cuda) for _, group in alike]


def _part(whole: Config, facts: Facts, targets: list[Target], matrix_has_cuda: bool) -> Part:
    # What the user left to the defaults stays so, for the plan's reasons to be true.
    config = whole.of_target(targets[0].name).changed(
        "matrix",
        python=whole.matrix.python and tuple(target.python for target in targets),
        cuda=whole.matrix.cuda and (targets[0].cuda,),
    )
    if matrix_has_cuda and not targets[0].has_cuda:
        config = config.without_gpus()
    if config.build != whole.build:
        facts = resolve.for_settings(config, facts)
    return Part(config, builder_choice.with_builders(config, facts))


def decide_all(parts: Sequence[Part], will_build: bool = False) -> tuple[list[Cell], list[Finding]]:
    cells: list[Cell] = []
    findings: list[Finding] = []
    for part in parts:
        plans, found = decide(part.config, part.facts, will_build)
        cells += [Cell(part.config, part.facts, plan) for plan in plans]
        findings += found
    plans = [cell.plan for cell in cells]
    return cells, [*findings, *whole_matrix_checks(parts[0].config, parts[0].facts, plans)]


def with_working_builders(part: Part) -> Part:
    while others := builder_choice.without_a_failing_builder(
        part.config, part.facts, decide(part.config, part.facts)[0]
    ):
        part = replace(part, facts=others)
    return part
