"""The parts of a wheel's version."""

import re

from packaging.version import Version

from torchkiln.model.fingerprint import fingerprint


def labelled(release: str, variant: str, label: str) -> str:
    # With the variant first, it sorts after the stock wheel of that variant.
    return f"{release}+{variant}.{label}"


def exact_pin(project: str, version: Version) -> str:
    # == without a local part would take any label too.
    return f"{project}{'==' if version.local else '==='}{version}"


def default_label(contents: object) -> str:
    return "k" + fingerprint(contents)[:8]


def build_tag(label: str | None) -> str | None:
    """The number that ends a label such as acme.1. It tells wheels of one version apart."""
    last = (label or "").rpartition(".")[2]
    return last if last.isdigit() else None


def numbered_label(version: Version) -> str | None:
    """The user's own, such as acme.1, without the variant and a commit's hash before it."""
    found = re.fullmatch(r"(?:cpu|cu\d+)\.(?:g[0-9a-f]{7}\.)?(.+)", version.local or "")
    return found[1] if found and build_tag(found[1]) else None


def tag_name(version: str) -> str:
    # Not v1.2.3: PyTorch's build would take such a tag as its version. No ref may end in .lock.
    return "torchkiln/" + re.sub(r"\.lock$", "-lock", version)
