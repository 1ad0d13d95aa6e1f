"""Writes reference.md, findings.md and findings/. Run it as `python docs/generate.py`."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from pathlib import Path

from torchkiln.catalog.findings import Entry, entries
from torchkiln.catalog.problems import Problem, problems
from torchkiln.catalog.rows import cite
from torchkiln.cli.flags import FLAGS, STAGE_FLAGS, VARIABLES, spelt
from torchkiln.cli.specs import TASKS, forms_of
from torchkiln.config.load import FLAG_KEYS
from torchkiln.model.config import Config, PackageConfig, Section
from torchkiln.support import bounds

DOCS = Path(__file__).parent
NOTICE = "<!-- Written by docs/generate.py from src/torchkiln/. Edit that. -->"
_PACKAGES = "**`[[packages]]`**", "`--package`", "One table for each [package](packages.md)."
INTRODUCTION = """\
# Findings

Each finding has an id, a severity, a message, evidence and a fix. Only an `error` stops a task.
An id may be retired, and is never reused."""


def pages() -> dict[Path, str]:
    made = {DOCS / "findings" / f"{entry.id}.md": _page(entry) for entry in entries()}
    return made | {DOCS / "findings.md": _index(), DOCS / "reference.md": _reference()}


def _reference() -> str:
    flags = [
        (f"`{spelt(name)}`", "yes" if name in STAGE_FLAGS else "", flag.help)
        for name, flag in FLAGS.items()
    ]
    limits = [each for each in vars(bounds).values() if isinstance(each, bounds.Bound)]
    return _document(
        [
            "# Reference",
            "[Commands](commands.md) has the exit codes and the JSON, and [Findings](findings.md) "
            "the ids.",
            "## Tasks",
            _table(["Example", "Does", "Flags, besides `--json`"], _tasks()),
            "## Flags",
            _table(["Flag", "A stage flag", "Meaning"], flags),
            "## Config keys",
            "[Config](config.md) says how they combine with flags.",
            _table(["Key", "Flag", "Meaning"], _keys()),
            "## Variables",
            _table(["Variable", "Meaning"], [(f"`{n}`", text) for n, text in VARIABLES.items()]),
            "## Limits",
            "[Inputs](inputs.md#limits) says what happens past one.",
            _table(["Of", "At most"], [(b.what[0].upper() + b.what[1:], str(b)) for b in limits]),
        ]
    )


def _tasks() -> Iterator[Sequence[str]]:
    for form in (form for name in TASKS for form in forms_of(name)):
        shared = STAGE_FLAGS if set(STAGE_FLAGS) <= set(form.flags) else ()
        own = [f"`--{flag}`" for flag in form.flags if flag not in shared]
        flags = ", ".join(["The stage flags", *own] if shared else own)
        yield f"`{form.example_for('torchkiln')}`", form.summary, flags


def _keys() -> Iterator[Sequence[str]]:
    flags = {key: f"`--{flag}`" for flag, key in FLAG_KEYS.items()}
    sections = {name: type(each) for name, each in Config() if isinstance(each, Section)}
    sections["packages"] = PackageConfig
    for name in sorted(sections, key=lambda name: name not in ("source", "matrix")):
        yield (f"**`[{name}]`**", "", "") if name != "packages" else _PACKAGES
        [body] = ast.parse(inspect.getsource(sections[name])).body
        # A field's meaning is the text that follows it.
        for field, following in pairwise([*body.body, None]):
            if isinstance(field, ast.AnnAssign):
                key = field.target.id.replace("_", "-")
                yield f"`{key}`", flags.get((name, key), ""), following.value.value


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def _index() -> str:
    parts = [INTRODUCTION]
    for area, group in groupby(entries(), lambda entry: entry.area):
        rows = [(f"[`{each.id}`](findings/{each.id}.md)", _summary(each)) for each in group]
        parts += [f"## {area.capitalize()}", _table(["Id", "Means"], rows)]
    return _document(parts)


def _summary(entry: Entry) -> str:
    first_sentence = re.split(r"\.(?:\s+|$)", entry.means)[0]
    return " ".join(first_sentence.split()).replace("|", r"\|")


def _page(entry: Entry) -> str:
    parts = [f"# `{entry.id}`", _wrapped(entry.means), "## What to do", _wrapped(entry.fix)]
    known = [each for each in problems() if each.finding == entry.id]
    parts += ["## Known causes"] if known else []
    parts += [part for problem in known for part in _problem(problem)]
    return _document([*parts, f"[All findings](../findings.md#{entry.area})"])


def _problem(problem: Problem) -> Iterator[str]:
    yield f"### {problem.name}"
    if problem.examples:
        yield "\n".join(["```text", *problem.examples, "```"])
    sentences = [problem.cause]
    for label, conditions in (("Applies to", problem.when), ("Needs", problem.needs)):
        if conditions:
            sentences.append(f"{label} `{', '.join(map(' '.join, conditions.items()))}`.")
    sentences += [f"To tell: {problem.check} If so:"] if problem.check else []
    sentences += [problem.fix, f"Source: {cite(problem.source)}."]
    yield _wrapped(" ".join(sentences).replace("{}", "NAME"))


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def _document(parts: list[str]) -> str:
    return "\n\n".join([NOTICE, *parts]) + "\n"


if __name__ == "__main__":
    (DOCS / "findings").mkdir(exist_ok=True)
    for old in (DOCS / "findings").glob("*.md"):
        old.unlink()
    for path, text in pages().items():
        path.write_text(text, "utf-8")
