"""The pages of findings, their index, and for each id a file that leads to its place."""

import re
from collections.abc import Iterator

from generators.markdown import document, paragraph, table
from torchkiln.catalog.findings import Entry, entries
from torchkiln.catalog.problems import Problem, problems
from torchkiln.catalog.rows import cite

# Each page's title, and its areas: the files under catalog/data/findings/.
_PAGES = {
    "findings-plans": ("Requests and plans", "request plan versions matrix platforms"),
    "findings-sources": ("Sources and patches", "source series graft splice"),
    "findings-builds": ("Builds", "builders toolchain compile packages bisect system workspace"),
    "findings-wheels": ("Wheels", "repack inspect smoke validate"),
    "findings-logs": ("Errors in logs", "diagnosis"),
}
_PAGE_OF_AREA = {area: name for name, (_, areas) in _PAGES.items() for area in areas.split()}
_INTRODUCTION = """\
# Findings

Each message has a severity and an id, as in `error (patch-does-not-fit)`. Only an `error` stops
a task. An id may be retired, and is never reused. Its lasting address is `findings/ID.md`, or on
the site `findings/ID.html`."""


def places() -> dict[str, str]:
    """The page of each id, without its ending."""
    return {entry.id: _PAGE_OF_AREA[entry.area] for entry in entries()}


def pages() -> dict[str, str]:
    page_of = places()
    made, index = {}, [_INTRODUCTION]
    for name, (title, _) in _PAGES.items():
        own = sorted((e for e in entries() if page_of[e.id] == name), key=lambda e: e.id)
        made[f"{name}.md"] = document([f"# {title}", *(part for e in own for part in _entry(e))])
        rows = [(f"[`{each.id}`]({name}.md#{each.id})", _summary(each)) for each in own]
        index += [f"## {title}", table(["Id", "Means"], rows)]
    for id, name in page_of.items():
        made[f"findings/{id}.md"] = f"See [`{id}`](../{name}.md#{id}).\n"
    index.append("\n".join(["```{toctree}", ":hidden:", "", *_PAGES, "```"]))
    return made | {"findings.md": document(index)}


def _summary(entry: Entry) -> str:
    return re.split(r"\.(?:\s+|$)", entry.means)[0]


def _entry(entry: Entry) -> Iterator[str]:
    yield from (f"## `{entry.id}`", paragraph(entry.means))
    yield paragraph(f"**What to do:** {entry.fix}")
    for problem in problems():
        if problem.finding == entry.id:
            yield from _problem(problem)


def _problem(problem: Problem) -> Iterator[str]:
    sentences = [f"**Known cause: {problem.name}.**", problem.cause]
    for label, conditions in (("Applies to", problem.when), ("Needs", problem.needs)):
        if conditions:
            sentences.append(f"{label} `{', '.join(map(' '.join, conditions.items()))}`.")
    sentences += [f"To tell: {problem.check} If so:"] if problem.check else []
    sentences += [problem.fix, f"Source: {cite(problem.source)}."]
    yield paragraph(" ".join(sentences).replace("{}", "NAME"))
    if problem.examples:
        yield "\n".join(["```text", *problem.examples, "```"])
