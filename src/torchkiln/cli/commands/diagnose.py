"""`diagnose --log FILE`."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchkiln.support.errors import refusal
from torchkiln.workflows import diagnosis
from torchkiln.workflows.result import Result


def run(flags: Mapping[str, Any], result: Result) -> None:
    if "log" not in flags:
        raise refusal("usage", "diagnose needs a log to read.", "Name it with --log FILE.")
    # Links are not followed, so that /dev/stdin can be a pipe.
    diagnosis.of_log(Path(os.path.expanduser(flags["log"])), result)  # noqa: PTH111
