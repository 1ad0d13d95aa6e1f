"""Writes the manual's generated files. Run it as `python docs/generate.py`."""

from pathlib import Path

from generators import catalog, findings, reference, schema

DOCS = Path(__file__).parent


def pages() -> dict[Path, str]:
    made = findings.pages() | {
        "reference.md": reference.page(),
        "catalog.md": catalog.page(),
        "config.schema.json": schema.text(),
    }
    return {DOCS / name: text for name, text in made.items()}


if __name__ == "__main__":
    (DOCS / "findings").mkdir(exist_ok=True)
    for old in (DOCS / "findings").glob("*.md"):
        old.unlink()
    for path, text in pages().items():
        path.write_text(text, "utf-8")
