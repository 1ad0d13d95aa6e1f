"""The releases whose official wheels can narrow a search."""

from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from torchkiln.bisect.history import History
from torchkiln.catalog import releases
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.target import CPU, Target
from torchkiln.packages.download import Downloads


@dataclass(frozen=True)
class Release:
    version: str
    target: Target
    fork: str
    # None if it is downloaded.
    given: Path | None

    def wheel(self, downloads: Downloads) -> Path:
        return self.given or downloads.official(self.version, self.target)


def find_releases(
    history: History, config: Config, facts: Facts, usual: Target
) -> dict[str, Release]:
    """By their commits, oldest first. `usual` is the bad commit's target."""
    found, base = {}, facts.base_wheel
    for version, known in releases.commits().items():
        # A later series holds months of commits that the bad one lacks, so it says nothing.
        if Version(version).release[:2] > Version(facts.source.tree.version).release[:2]:
            continue
        target = _target(version, config, usual)
        is_given = base and (base.release, base.target) == (version, target)
        if not (is_given or releases.has_official_wheel(version, target)):
            continue
        # Upstream's own tags override the catalog; anyone else's prove nothing.
        tag = f"refs/tags/{releases.tag(version)}"
        name = tag if facts.source.url == releases.upstream() else known
        if (commit := history.git.find(f"{name}^{{commit}}")) and (fork := history.fork(commit)):
            found[commit] = Release(version, target, fork, base.path if base and is_given else None)
    return found


def _target(version: str, config: Config, usual: Target) -> Target:
    """What the user left open is the release's own, as it is each built commit's."""
    series, matrix = releases.series_of(version), config.matrix
    python = usual.python if usual.python in series.pythons else series.default_python
    cuda = usual.cuda if usual.cuda in (CPU, *series.cudas) else series.cudas[0]
    return Target(
        usual.python if matrix.python else python,
        usual.cuda if matrix.cuda else cuda,
        usual.platform,
    )
