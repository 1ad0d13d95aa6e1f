"""The variables that PyTorch's build reads, and those that it is wrongly believed to."""

from torchkiln.catalog.rows import load


def known() -> frozenset[str]:
    rows = load("switches")["known"].items()
    return frozenset(prefix + stem for prefix, stems in rows for stem in stems.split())


def ineffective() -> dict[str, str]:
    """Each with what to do instead."""
    return dict(load("switches")["ineffective"])


def features() -> dict[str, str]:
    return dict(load("switches")["features"])
