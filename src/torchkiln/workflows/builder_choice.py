"""What builder `auto` learns from outside the plan: which builders are there, and work."""

import os
from collections.abc import Sequence
from dataclasses import replace

from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import BUILDERS, Plan
from torchkiln.model.results import warning
from torchkiln.plan.decide import decide
from torchkiln.support import events
from torchkiln.support.errors import Refusal, refusal
from torchkiln.workflows import pins

_ALLOWED = "TORCHKILN_BUILDERS"
_GONE = ("image-unavailable", "toolchain-unavailable")


def with_builders(config: Config, facts: Facts) -> Facts:
    """Docker is asked only if the answer matters: a graft does without it."""
    if config.build.builder != "auto" or not any(each.recipe for each in decide(config, facts)[0]):
        return facts
    from torchkiln.builders import engine

    barred = barred_builders()
    machine = replace(facts.machine, has_engine=("docker", None) not in barred and engine.answers())
    facts = replace(facts, machine=machine, ruled_out=barred)
    # A tree that --builder made says nothing of what auto should take.
    if pins.was_begun(config, facts.workspace):
        for plan in decide(config, facts)[0]:
            facts = _where_begun(config, facts, plan)
        if not machine.has_engine and ("docker", None) not in barred:
            return _if_begun_with_an_engine(config, facts)
    return facts


def barred_builders() -> dict[tuple[str, str | None], str]:
    allowed = os.environ.get(_ALLOWED, "").replace(",", " ").split() or list(BUILDERS)
    if unknown := set(allowed) - set(BUILDERS):
        message = f"{_ALLOWED} names {', '.join(sorted(unknown))}, which is no builder."
        raise refusal("config-invalid", message, f"Name some of {', '.join(BUILDERS)}.")
    return {(name, None): f"{_ALLOWED} leaves it out" for name in BUILDERS if name not in allowed}


def without_a_failing_builder(config: Config, facts: Facts, plans: Sequence[Plan]) -> Facts | None:
    """Gets each target's image or toolchain. If one is gone and the next builder can serve, gives
    the facts that lead to that."""
    if config.build.builder != "auto" or config.build.image:
        return None
    # Late, like the engine: a plan alone has no use for the builders.
    from torchkiln.builders.choose import builder_for

    for plan in plans:
        if not plan.recipe:
            continue
        try:
            with events.concerning(plan.target.name):
                builder_for(plan, plan.recipe, facts.workspace)
        except Refusal as problem:
            cause = problem.findings[0]
            others = _without(facts, plan, "what it needs could not be had")
            if cause.id not in _GONE or _is_refused(config, others):
                raise
            message = f"The {plan.recipe.builder} builder is passed over. {cause.message}"
            passed_over = warning("builder-replaced", message, cause.fix, cause.evidence)
            events.report(replace(passed_over, target=plan.target.name))
            return others
    return None


def _where_begun(config: Config, facts: Facts, plan: Plan) -> Facts:
    """A build that began with a later builder stays with it, though an earlier one now works."""
    others = facts
    # Counted, since --image leads to docker whatever is ruled out.
    for _ in BUILDERS:
        if not plan.recipe or (plan.recipe.builder, None) in facts.ruled_out:
            break
        if plan.recipe.tree.root.exists():
            return others
        if plan.recipe.builder == BUILDERS[-1]:
            break
        others = _without(others, plan, "this build began with another")
        after = [each for each in decide(config, others)[0] if each.target == plan.target]
        if not after:
            break
        plan = after[0]
    return facts


def _if_begun_with_an_engine(config: Config, facts: Facts) -> Facts:
    """An engine that is down is waited for, or another builder would begin the compile anew."""
    with_engine = replace(facts, machine=replace(facts.machine, has_engine=True))

    def begun(those: Facts) -> int:
        recipes = filter(None, (plan.recipe for plan in decide(config, those)[0]))
        return sum(recipe.tree.root.exists() for recipe in recipes)

    return with_engine if begun(with_engine) > begun(facts) else facts


def _without(facts: Facts, plan: Plan, why: str) -> Facts:
    assert plan.recipe
    return replace(
        facts, ruled_out=facts.ruled_out | {(plan.recipe.builder, plan.target.cuda): why}
    )


def _is_refused(config: Config, facts: Facts) -> bool:
    return any(finding.severity == "error" for finding in decide(config, facts)[1])
