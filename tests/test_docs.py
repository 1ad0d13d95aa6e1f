"""The manual keeps up with the code."""

import ast
import re
import runpy
from collections import Counter
from pathlib import Path

from torchkiln.catalog import findings
from torchkiln.cli.flags import FLAGS
from torchkiln.model.config import Config
from torchkiln.verify.smoke import CHECKS

PROJECT = Path(__file__).parent.parent
SOURCE = PROJECT / "src" / "torchkiln"


def quoted(*pages):
    text = "".join((PROJECT / "docs" / f"{page}.md").read_text() for page in pages)
    return set(re.findall(r"`([\w-]+)", text))


def ids_in_calls():
    """Each text in the first argument of a call that makes a finding."""
    makers = {"error", "warning", "info", "refusal", "failure", "Finding"}
    for path in SOURCE.rglob("*.py"):
        for call in ast.walk(ast.parse(path.read_text())):
            if isinstance(call, ast.Call) and getattr(call.func, "id", "") in makers and call.args:
                first = call.args[0]
                for node in [first.body, first.orelse] if isinstance(first, ast.IfExp) else [first]:
                    if isinstance(node, ast.Constant):
                        yield node.value


def test_every_finding_has_one_entry():
    counts = Counter(entry.id for entry in findings.entries())
    used = set(ids_in_calls())
    assert len(used) > 50
    assert used - counts.keys() == set()
    assert [id for id, count in counts.items() if count > 1] == []


def test_every_entry_is_used_and_whole():
    paths = [*SOURCE.rglob("*.py"), *(SOURCE / "catalog" / "data").glob("*.toml")]
    source = "".join(path.read_text() for path in paths)
    assert [entry.id for entry in findings.entries() if f'"{entry.id}"' not in source] == []
    for entry in findings.entries():
        assert re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", entry.id)
        assert entry.means.strip() and entry.fix.strip(), entry.id


def test_the_pages_of_findings_are_current():
    wanted = runpy.run_path(str(PROJECT / "docs" / "generate.py"))["pages"]()
    paths = [PROJECT / "docs" / "findings.md", *(PROJECT / "docs" / "findings").iterdir()]
    present = {path: path.read_text("utf-8") for path in paths}
    stale = [path.name for path in wanted | present if wanted.get(path) != present.get(path)]
    assert stale == [], "run python docs/generate.py"


def test_every_flag_key_and_check_is_listed():
    assert {f"--{flag}" for flag in FLAGS} <= quoted("commands", "config")
    sections = [type(section) for name, section in Config() if name != "target"]
    keys = {field.alias for section in sections for field in section.model_fields.values()}
    assert keys <= quoted("config")
    assert set(CHECKS) <= quoted("smoke")


def test_links_lead_somewhere():
    for page in [PROJECT / "README.md", *(PROJECT / "docs").rglob("*.md")]:
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
