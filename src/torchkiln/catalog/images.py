"""Base images, and what is installed on top of them."""

from torchkiln.catalog.rows import applying, load


def bases(torch: str, cuda: str) -> tuple[str, ...]:
    rows = applying(load("images")["bases"], torch, cuda)
    return tuple(rows[0]["images"]) if rows else ()


def programs() -> list[str]:
    return list(load("images")["programs"])


def packages(manager: str) -> list[str]:
    return list(load("images")["packages"][manager])
