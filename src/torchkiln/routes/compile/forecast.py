"""How long a compile will still take. Its steps differ in cost by a factor of a thousand."""

import math
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from torchkiln.catalog import steps as catalog
from torchkiln.routes.compile.ninja import read_log

# A step that took less was a cache hit, or is too small to matter.
_LEAST_TELLING_SECONDS = 0.3
# The pace is an average in which older steps fade, since the machine's load and the cache's hits
# change. The longer a build runs, the further back it looks.
_LEAST_MEMORY_SECONDS = 120
_FIRST_FORECAST_SECONDS = 10
# Of all weight. A build begins with tiny steps, whose pace says little of the rest.
_FIRST_FORECAST_SHARE = 0.03


def weigh(steps: Collection[str], logs: Iterable[Path], archs: int = 1) -> dict[str, float]:
    """The seconds that each step should take. Of ninja's `logs`, the first that has it counts."""
    earlier: dict[str, float] = {}
    for log in logs:
        timed = {
            entry.output: entry.end - entry.start
            for entry in read_log(log)
            if entry.end - entry.start >= _LEAST_TELLING_SECONDS
        }
        earlier = timed | earlier
    usual = {step: catalog.usual_seconds(step, archs) for step in steps}
    known = usual.keys() & earlier.keys()
    # The catalog's seconds are those of another machine.
    scale = (
        sum(earlier[step] for step in known) / sum(usual[step] for step in known) if known else 1
    )
    return {step: earlier.get(step, seconds * scale) for step, seconds in usual.items()}


class Forecast:
    def __init__(self, weights: Mapping[str, float], now: float) -> None:
        self._pending = dict(weights)
        self._weight_left = sum(weights.values())
        self._first_forecast_at = (1 - _FIRST_FORECAST_SHARE) * self._weight_left
        self._started = self._last = now
        self._recent_seconds = self._recent_weight = 0.0

    def finish(self, step: str, now: float) -> float | None:
        """The seconds that are left now that this step is done, if that can be said yet."""
        if step not in self._pending:
            # It belongs to another build, which this one starts.
            return None
        weight, interval = self._pending.pop(step), now - self._last
        elapsed, self._last = now - self._started, now
        fading = math.exp(-interval / max(_LEAST_MEMORY_SECONDS, elapsed))
        self._recent_seconds = self._recent_seconds * fading + interval
        self._recent_weight = self._recent_weight * fading + weight
        self._weight_left -= weight
        if elapsed < _FIRST_FORECAST_SECONDS or self._weight_left > self._first_forecast_at:
            return None
        return max(0, self._weight_left) * self._recent_seconds / self._recent_weight
