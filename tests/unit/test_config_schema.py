"""The schema takes the configs that torchkiln takes, and finds a wrong key or type."""

import json
import re
import tomllib

import pytest
from jsonschema import Draft202012Validator
from project import PROJECT

from torchkiln.config.table import validate
from torchkiln.support.errors import Refusal

SCHEMA = json.loads((PROJECT / "docs" / "config.schema.json").read_text())
# Other programs' files start with their name.
IN_THE_MANUAL = [
    text
    for page in sorted((PROJECT / "docs").rglob("*.md"))
    for text in re.findall(r"```toml\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
    if not re.match(r"# \w+\.toml", text)
]
OURS = [path.read_text() for path in sorted((PROJECT / "configs").glob("*.toml"))]
SHORT_FORMS = """
source.replace-submodules = { a = "../a", b = { url = "../b", folder = "b" } }
source.patches = "one.patch"
matrix.python = "3.9, 3.10"
build = { arch = ["70", "8.0"], env = { USE_MPI = false, N = 1 } }
wheel.driver = 525
packages.name = "torchvision"
"""


def test_the_schema_is_one():
    Draft202012Validator.check_schema(SCHEMA)
    assert OURS and IN_THE_MANUAL


@pytest.mark.parametrize("text", [*OURS, *IN_THE_MANUAL, SHORT_FORMS], ids=lambda text: text[:20])
def test_both_take_a_good_config(text, tmp_path):
    Draft202012Validator(SCHEMA).validate(tomllib.loads(text))
    validate(tomllib.loads(text), tmp_path, ".".join)


@pytest.mark.parametrize(
    "text",
    [
        "build.gpu = 'V100'",
        "build.route = 'fast'",
        "build.jobs = 0",
        "build.arch = 8.6",
        "matrix.python = [3.10]",
        "wheel.cuda-libs = 'none'",
        "source.replace-submodules.a.commit = 'main'",
        "target.'*-cpu'.source.commit = 'main'",
    ],
)
def test_both_refuse_a_bad_config(text, tmp_path):
    assert not Draft202012Validator(SCHEMA).is_valid(tomllib.loads(text))
    with pytest.raises(Refusal):
        validate(tomllib.loads(text), tmp_path, ".".join)
