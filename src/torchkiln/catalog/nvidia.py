"""NVIDIA's own downloads of toolkits and cuDNN."""

from dataclasses import dataclass
from typing import Literal

from torchkiln.catalog.rows import Row, applying, load


@dataclass(frozen=True)
class Download:
    site: str
    path: str
    # None for a manifest, which holds the hashes of its archives.
    sha256: str | None = None


def source(cuda: str, platform: str) -> Literal["archives", "installer"] | None:
    data = load("nvidia")
    if platform != data["platform"]:
        return None
    if cuda in data["manifests"]:
        return "archives"
    return "installer" if cuda in data["installers"] else None


def manifest(cuda: str) -> Download:
    return _download({"path": load("nvidia")["manifests"][cuda]})


def components(cuda: str) -> list[str]:
    rows = applying(load("nvidia")["components"], "0", cuda)
    return [name for row in rows for name in row["names"]]


def installer(cuda: str) -> tuple[Download, str]:
    """It, and its option that names the folder."""
    row = load("nvidia")["installers"][cuda]
    return _download(row), row["option"]


def cudnn(cuda: str) -> Download:
    return _download(load("nvidia")["cudnn"][cuda])


def licence(product: Literal["cuda", "cudnn"]) -> str:
    return str(load("nvidia")["licences"][product])


def _download(row: Row) -> Download:
    site = load("nvidia")["sites"][row.get("site", "files")]
    return Download(site, row["path"], row.get("sha256"))
