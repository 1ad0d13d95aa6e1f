"""Says now and then what a long step is doing, so that it does not look like a hang."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from torchkiln.support import background, events

# The pause doubles up to the longest, which is shorter than the console's own patience.
FIRST_PAUSE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 25.0


def reporting(stage: str, activity: str | Callable[[], str]) -> AbstractContextManager[None]:
    """`activity` completes "still ...". A function is called for it, from another thread."""
    started = time.monotonic()

    def report(finished: threading.Event) -> None:
        pause = FIRST_PAUSE_SECONDS
        while not finished.wait(pause):
            text = activity if isinstance(activity, str) else activity()
            events.step(stage, f"still {text} ({time.monotonic() - started:.0f} s)")
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    return background.alongside(report)
