"""Checks --env. PyTorch's build takes any name, and says nothing."""

import re
from collections.abc import Iterator
from difflib import get_close_matches

from torchkiln.catalog import switches
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding, error, warning
from torchkiln.model.target import Target
from torchkiln.model.values import is_on

_PREFIXES = ("USE", "BUILD", "NO", "WITH")
# About one slip in five letters. USE_NCCL and USE_RCCL are further apart.
_A_SLIP = 0.8
_OFF = ("", "0", "OFF", "NO", "FALSE", "N")


def env_checks(config: Config, facts: Facts, target: Target) -> Iterator[Finding]:
    env, misused = config.build.env, switches.misused()
    for name, means_cuda in (("USE_CUDA", True), ("NO_CUDA", False)):
        if name in env and (is_on(env[name]) == means_cuda) != target.has_cuda:
            yield error(
                "env-contradiction",
                f"{name}={env[name]} contradicts the target {target.name}.",
                f"Leave {name} out: --cuda decides it.",
            )
    for name in ("USE_ROCM", "USE_XPU"):
        if is_on(env.get(name, "0")):
            message = f"torchkiln makes CUDA and CPU wheels only, and {name} asks for another kind."
            yield error("not-supported", message, f"Leave {name} out.")
    yield from _broken_combinations(config, facts)
    for name, value in env.items():
        if name in switches.features() and not is_on(value) and value.upper() not in _OFF:
            message = f"{name}={value} is neither on nor off."
            yield error("env-misspelt", message, f"Use --env {name}=1 or {name}=0.")
        if any(re.search(rb"\b%b\b" % name.encode(), patch.content) for patch in facts.patches):
            continue
        if name == "CMAKE_INSTALL_PREFIX":
            message = f"PyTorch's build stops when {name} is set."
            yield error(
                "env-contradiction", message, "Leave it out: --out says where the wheel goes."
            )
        elif name in misused:
            does, fix = misused[name]
            yield warning("env-unknown", f"{name} {does}.", fix)
        elif name.upper().partition("_")[0] in _PREFIXES:
            yield from _switch(facts, name, value)


def _broken_combinations(config: Config, facts: Facts) -> Iterator[Finding]:
    release = facts.source.release
    patched = [path for patch in facts.patches for path in patch.paths]
    for each in switches.broken(release):
        are_off = not any(is_on(config.build.env.get(name, "1")) for name in each.off)
        if are_off and not any(path.startswith(each.folder) for path in patched):
            yield error(
                "env-contradiction",
                f"PyTorch {release} does not compile with {', '.join(each.off)} all off: "
                f"{each.why}.",
                f"Leave one of them on, or fix {each.folder} with a patch.",
            )


def _switch(facts: Facts, name: str, value: str) -> Iterator[Finding]:
    tree = facts.source.tree
    known = switches.known() | (tree.switches or frozenset())
    prefix, _, stem = name.upper().partition("_")
    if name in known:
        return
    if prefix in ("NO", "WITH") and name.isupper() and (meant := _named(stem, known)):
        if not tree.reads_no_prefix:
            is_wanted = is_on(value) == (prefix == "WITH")
            yield error(
                "env-misspelt",
                f"PyTorch {tree.version} no longer reads {name}, and would say nothing of it.",
                f"Use --env {meant}={int(is_wanted)}.",
            )
        return
    stems = {each.partition("_")[2] for each in known}
    if near := get_close_matches(stem, sorted(stems), cutoff=_A_SLIP):
        fix = f"Did you mean {' or '.join(str(_named(each, known)) for each in near)}?"
        if tree.switches is None:
            fix += " If the name is right, pass --source: the tree itself is then asked."
        yield error("env-misspelt", f"PyTorch's build does not read {name}.", fix)
    elif prefix in ("USE", "BUILD"):  # NO_PROXY and its like belong to other programs.
        message = f"{name} is not a variable that PyTorch's build is known to read."
        yield warning("env-unknown", message, "Check its spelling. It is passed on all the same.")


def _named(stem: str, known: frozenset[str]) -> str | None:
    return next((name for name in (f"USE_{stem}", f"BUILD_{stem}") if name in known), None)
