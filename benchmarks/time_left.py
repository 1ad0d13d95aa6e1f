"""Replays a ninja log, and compares the forecast of the time left with the time that was left.

Usage: time_left.py LOG [EARLIER_LOG...]. LOG is the .ninja_log of a build, of which the run of
ninja with the most steps is replayed. The earlier logs weigh its steps, as a workspace's do.
CUDA files are weighed for one architecture.
"""

import sys
from pathlib import Path

from measure import judge

from torchkiln.routes.compile.forecast import Forecast, weigh
from torchkiln.routes.compile.ninja import read_log

# Of the build's time. In the last twentieth, seconds would count as large errors.
FROM, UNTIL = 0.2, 0.95


def finishing_times(log: Path) -> dict[str, float]:
    """Each run of ninja counts from zero, and may shuffle the lines of those before it."""
    runs: list[dict[str, float]] = []
    previous = None
    for entry in read_log(log):
        if not previous or entry.end < previous.end:
            runs.append({})
        # A step with several outputs has a line for each.
        if not previous or (entry.start, entry.end) != (previous.start, previous.end):
            runs[-1][entry.output] = entry.end
        previous = entry
    return max(runs, key=len)


def errors(times: dict[str, float], weights: dict[str, float]) -> list[float]:
    """The forecast's errors, in percent of the time that was left."""
    total, forecast = max(times.values()), Forecast(weights, 0)
    found = []
    for step, now in times.items():
        left = forecast.finish(step, now)
        if left is not None and FROM <= now / total <= UNTIL:
            found.append(100 * (left / (total - now) - 1))
    return found


def main(log: Path, earlier: list[Path]) -> None:
    times = finishing_times(log)
    print(f"{len(times)} steps in {max(times.values()) / 60:.0f} minutes")
    ways = {"steps counted alike": dict.fromkeys(times, 1.0), "by kind": weigh(times, [])}
    if earlier:
        ways["by earlier logs"] = weigh(times, earlier)
    worst = {}
    for name, weights in ways.items():
        found = errors(times, weights)
        within = sum(abs(error) <= 25 for error in found) / len(found)
        print(f"{name:20} {min(found):+5.0f}% to {max(found):+5.0f}%, {within:.0%} within 25%")
        worst[name] = max(map(abs, found))
    judge([(f"{name}: worst error, in percent", worst[name], "<=", 25) for name in list(ways)[1:]])


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
