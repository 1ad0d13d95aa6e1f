"""What a wheel records of its making. It holds no secret, and no path of the user's machine."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import metadata
from typing import Any

from torchkiln.model.facts import Facts
from torchkiln.model.plan import Plan
from torchkiln.model.values import is_url
from torchkiln.repack.shelves import Package
from torchkiln.support.secrets import mask, mask_env

SCHEMA = 1
SBOM_FILE = "sboms/torchkiln.cdx.json"
_HIDDEN_PATH = "<path>"
_PATH_START = re.compile(r"[/~\\]|[A-Za-z]:[/\\]")
_PATH_INSIDE = re.compile(r"\S*[/\\]\S*")


@dataclass(frozen=True)
class Bundled:
    path: str
    # Of the file as it lies in the wheel.
    sha256: str
    package: Package


def of_build(plan: Plan, facts: Facts, patched_commit: str | None) -> dict[str, Any]:
    source, recipe = facts.source, plan.recipe
    is_remote = is_url(source.url) and not source.url.startswith("file:")
    return {
        "route": plan.route,
        "source": mask(source.url) if is_remote else None,
        "commit": source.commit,
        "release": source.release,
        "compiled_as": recipe.settings["PYTORCH_BUILD_VERSION"] if recipe else source.release,
        "patched_commit": patched_commit,
        # Not their file names: a patch is the same under any.
        "patches": [{"sha256": patch.sha256, "files": patch.paths} for patch in facts.patches],
        "replaced_submodules": {each.path: each.tree for each in facts.substitutes},
        "arch": [str(arch) for arch in plan.arch],
        "builder": recipe and recipe.builder,
        "toolchain": recipe.toolchain if recipe else {},
        "flags": _without_paths(mask_env(recipe.settings)) if recipe else {},
    }


def _without_paths(env: Mapping[str, str]) -> dict[str, str]:
    # A value that is a path goes whole: its folders may have spaces in their names.
    return {
        name: _HIDDEN_PATH if _PATH_START.match(text) else _PATH_INSIDE.sub(_HIDDEN_PATH, text)
        for name, text in env.items()
    }


def render(fields: Mapping[str, Any]) -> str:
    made_by = {"schema": SCHEMA, "torchkiln": metadata.version("torchkiln")}
    return json.dumps({**fields, **made_by}, indent=1, sort_keys=True) + "\n"


def render_sbom(name: str, version: str, bundled: Sequence[Bundled], earlier: str | None) -> str:
    """CycloneDX, without the optional time stamp and serial number. `earlier` is the list that
    the wheel came with."""
    purl = f"pkg:pypi/{name}@{version.replace('+', '%2B')}"
    components = json.loads(earlier)["components"] if earlier else []
    components += [_component(library) for library in bundled]
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {
            "component": {
                "type": "library",
                "bom-ref": purl,
                "name": name,
                "version": version,
                "purl": purl,
            },
            "tools": {"components": [{"type": "application", "name": "torchkiln"}]},
        },
        "components": components,
        "dependencies": [{"ref": purl, "dependsOn": [each["bom-ref"] for each in components]}],
    }
    return json.dumps(document, indent=1) + "\n"


def _component(library: Bundled) -> dict[str, Any]:
    package = library.package
    fields = {
        "type": "library",
        "bom-ref": library.path,
        "name": library.path.rpartition("/")[2],
        "group": package.name,
        "version": package.version,
        "purl": package.purl,
        "hashes": [{"alg": "SHA-256", "content": library.sha256}],
    }
    return {key: value for key, value in fields.items() if value}
