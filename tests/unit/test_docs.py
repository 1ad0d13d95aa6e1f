"""The manual keeps up with the code."""

import ast
import re
import runpy
from collections import Counter

from project import PROJECT

from torchkiln.catalog import findings
from torchkiln.cli.flags import VARIABLES
from torchkiln.cli.specs import TASKS
from torchkiln.smoke.run import CHECKS

SOURCE = PROJECT / "src" / "torchkiln"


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
    paths = [*SOURCE.rglob("*.py"), *(SOURCE / "catalog" / "data").rglob("*.toml")]
    source = "".join(path.read_text() for path in paths if path.parent.name != "findings")
    assert [entry.id for entry in findings.entries() if f'"{entry.id}"' not in source] == []
    for entry in findings.entries():
        assert re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", entry.id)
        assert entry.means.strip() and entry.fix.strip(), entry.id


def test_the_generated_pages_are_current(monkeypatch):
    monkeypatch.syspath_prepend(PROJECT / "docs")
    wanted = runpy.run_path(str(PROJECT / "docs" / "generate.py"))["pages"]()
    paths = {*wanted, *(PROJECT / "docs" / "findings").iterdir()}
    stale = [p.name for p in paths if not p.exists() or wanted.get(p) != p.read_text("utf-8")]
    assert stale == [], "run python docs/generate.py"


def test_every_check_and_variable_is_listed():
    assert set(CHECKS) <= set(re.findall(r"`([\w-]+)", (PROJECT / "docs/checks.md").read_text()))
    source = "".join(path.read_text() for path in SOURCE.rglob("*.py"))
    assert set(re.findall(r'"(TORCHKILN_[A-Z_]+)"', source)) == set(VARIABLES)


def test_links_lead_somewhere():
    for page in [*PROJECT.glob("*.md"), *(PROJECT / "docs").rglob("*.md")]:
        for link, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name}: {link}"
            if anchor:
                headings = re.findall(r"^#+ (.+)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, f"{page.name}: {link}#{anchor}"


def test_the_page_that_released_configs_name_is_kept():
    assert "reference.md#config-keys" in (PROJECT / "docs" / "config.md").read_text()


def test_the_commands_in_the_manual_have_real_tasks_and_flags():
    pages = [PROJECT / "README.md", *(PROJECT / "docs").rglob("*.md")]
    text = "".join(page.read_text() for page in pages)
    blocks = "".join(re.findall(r"```(?:sh|bat|console)\n(.*?)```", text, re.DOTALL))
    commands = re.findall(r"(?:^|&& |^[$>] )(?:torchkiln|invoke) (\S+)([^#&\n]*)", blocks, re.M)
    assert len(commands) > 40
    for task, rest in commands:
        flags = set(re.findall(r"(?<![\w-])--([a-z-]+)", rest))
        assert flags <= {*TASKS[task].flags, "json"}, f"{task}{rest}"
