"""Base images, and what is installed on top of them."""

from torchkiln.catalog.rows import applying, load, matches


def bases(torch: str, cuda: str) -> tuple[str, ...]:
    rows = applying(load("images")["bases"], torch, cuda)
    return tuple(rows[0]["images"]) if rows else ()


def glibc(image: str) -> str | None:
    rows = load("images")["glibc"]
    return next((row["version"] for row in rows if matches(image, [row["names"]])), None)


def programs() -> list[str]:
    return list(load("images")["programs"])


def packages(manager: str) -> list[str]:
    return list(load("images")["packages"][manager])
