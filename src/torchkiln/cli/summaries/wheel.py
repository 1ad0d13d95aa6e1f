"""`smoke` and `libtorch`."""

from torchkiln import api
from torchkiln.cli.console import size
from torchkiln.cli.report import Tables, short_path


def smoke(result: api.SmokeResult) -> Tables:
    yield [(check.id, f"{check.status}: {check.reason}") for check in result.checks]


def libtorch(result: api.LibtorchResult) -> Tables:
    yield [
        (each.kind, f"{short_path(each.path)} ({size(each.path.stat().st_size)})")
        for each in result.artifacts
    ]
