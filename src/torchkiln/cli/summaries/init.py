"""`init`: the project's files, and what to type next."""

from torchkiln import api
from torchkiln.cli.report import Tables


def show(result: api.InitResult) -> Tables:
    yield [("created" if is_new else "left alone", name) for name, is_new in result.details.items()]
    yield [("next", "`torchkiln plan` shows what a build would do, and `nox -l` lists the wheels")]
