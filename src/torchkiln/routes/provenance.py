"""What a wheel records of its plan. It holds no secret, and no path of the user's machine."""

import re
from collections.abc import Mapping
from typing import Any

from torchkiln.model.facts import Facts
from torchkiln.model.values import is_url
from torchkiln.routes.base import Plan, Tooling
from torchkiln.support.secrets import mask, mask_env

_HIDDEN_PATH = "<path>"
_PATH_START = re.compile(r"[/~\\]|[A-Za-z]:[/\\]")
_PATH_INSIDE = re.compile(r"\S*[/\\]\S*")


def of_plan(plan: Plan, patched_commit: str | None = None) -> dict[str, Any]:
    return {
        "route": plan.route.name,
        "compiled_as": plan.base_version,
        "arch": [str(arch) for arch in plan.arch],
        **of_source(plan.facts, patched_commit),
        **of_tooling(plan.route.tooling),
    }


def of_source(facts: Facts, patched_commit: str | None) -> dict[str, Any]:
    source = facts.source
    is_remote = is_url(source.url) and not source.url.startswith("file:")
    return {
        "source": mask(source.url) if is_remote else None,
        "commit": source.commit,
        "release": source.release,
        "patched_commit": patched_commit,
        # Not their file names: a patch is the same under any.
        "patches": [{"sha256": patch.sha256, "files": patch.paths} for patch in facts.patches],
        "subjects": {each.sha256: mask(each.subject) for each in facts.patches if each.subject},
        "replaced_submodules": {each.path: each.tree for each in facts.substitutes},
    }


def of_tooling(tooling: Tooling) -> dict[str, Any]:
    return {
        "builder": tooling.builder,
        "toolchain": tooling.tools,
        "flags": _without_paths(mask_env(tooling.settings)),
    }


def _without_paths(env: Mapping[str, str]) -> dict[str, str]:
    # A value that is a path goes whole: its folders may have spaces in their names.
    return {
        name: _HIDDEN_PATH if _PATH_START.match(text) else _PATH_INSIDE.sub(_HIDDEN_PATH, text)
        for name, text in env.items()
    }
