"""The manual keeps up with the code."""

import re
from pathlib import Path

from torchkiln.cli.flags import FLAGS
from torchkiln.model.config import Config
from torchkiln.verify.smoke import CHECKS

PROJECT = Path(__file__).parent.parent


def quoted(*pages):
    text = "".join((PROJECT / "docs" / f"{page}.md").read_text() for page in pages)
    return set(re.findall(r"`([\w-]+)", text))


def test_every_finding_is_listed():
    source = "".join(path.read_text() for path in (PROJECT / "src").rglob("*.py"))
    ids = set(re.findall(r'\b(?:error|warning|info|refusal|failure)\(\s*"([a-z-]+)"', source))
    assert len(ids) > 50
    assert ids <= quoted("findings")


def test_every_flag_key_and_check_is_listed():
    assert {f"--{flag}" for flag in FLAGS} <= quoted("commands", "config")
    keys = {field.alias for _, section in Config() for field in type(section).model_fields.values()}
    assert keys <= quoted("config")
    assert set(CHECKS) <= quoted("smoke")


def test_links_lead_somewhere():
    for page in [PROJECT / "README.md", *(PROJECT / "docs").glob("*.md")]:
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
