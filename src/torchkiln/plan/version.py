"""The wheel's version: <release>+<variant>.<label>, so that `torch==<release>` still takes it."""

from packaging.version import Version

from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.results import Finding, info, warning
from torchkiln.model.target import Target
from torchkiln.model.versions import build_tag, default_label, labelled
from torchkiln.packages.torch.version import base_version

_SHORT_HASH = 7


def choose_version(
    config: Config, facts: Facts, target: Target, contents: object
) -> tuple[str, str | None]:
    """The version and the build tag. `contents` is all that makes this wheel differ."""
    wheel, source = config.wheel, facts.source
    if wheel.version:
        return wheel.version, build_tag(wheel.label)
    label = wheel.label or default_label(contents)
    if not source.release:
        label = f"g{source.commit[:_SHORT_HASH]}.{label}"
    return labelled(base_version(config, facts), target.variant, label), None


def lost_pins(version: str, facts: Facts, target: Target) -> Finding | None:
    parsed = Version(version)
    release = facts.source.release or parsed.base_version
    if parsed.public != release:
        return warning(
            "version-pins",
            f"Version {version} does not satisfy torch=={release}, so stock torchvision will not "
            "fit: installing it would replace this wheel.",
            "Pass --package torchvision, or run extend on the finished wheel.",
        )
    if parsed.local != target.variant:
        return info(
            "version-pins",
            f"Version {version} satisfies torch=={release}, but not a pin on "
            f"torch=={release}+{target.variant}.",
            f"If you pin that, use --wheel-version {release}+{target.variant}.",
        )
    return None
