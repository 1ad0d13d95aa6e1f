"""The time left, and the parts of ninja's files that it and the canary read."""

import pytest

from torchkiln.routes.compile.forecast import Forecast, weigh
from torchkiln.routes.compile.ninja import Manifest, step_of

SMALL = [f"third_party/a/CMakeFiles/a.dir/{number}.c.o" for number in range(300)]
LARGE = [f"caffe2/CMakeFiles/torch_cpu.dir/{number}.cpp.o" for number in range(100)]


def log(path, seconds):
    rows = [f"0\t{round(each * 1000)}\t0\t{step}\tabc\n" for step, each in seconds.items()]
    path.write_text("# ninja log v5\n" + "".join(rows) + "17\t3")
    return path


def forecasts(weights, seconds):
    """After each step: what was forecast, and what was left."""
    forecast, now, total = Forecast(weights, 0), 0, sum(seconds.values())
    return [
        (forecast.finish(step, now := now + each), total - now) for step, each in seconds.items()
    ]


def test_many_small_steps_do_not_promise_an_early_end():
    weights = weigh(SMALL + LARGE, [])
    slower = {step: 3 * seconds for step, seconds in weights.items()}
    said, left = forecasts(weights, slower)[len(SMALL) - 1]
    assert said == pytest.approx(left)
    assert left > sum(slower.values()) / 2


def test_a_few_slow_small_steps_do_not_promise_days():
    weights = weigh(SMALL + LARGE, [])
    seconds = weights | dict.fromkeys(SMALL[:10], 6)
    assert all(said is None or said < 5 * left + 1 for said, left in forecasts(weights, seconds))


def test_an_earlier_log_tells_what_the_kinds_do_not(tmp_path):
    seconds = {step: 1 if number < 80 else 60 for number, step in enumerate(LARGE)}
    twice_as_fast = log(tmp_path / "a", {step: each / 2 for step, each in seconds.items()})
    said, left = forecasts(weigh(LARGE, [twice_as_fast]), seconds)[50]
    assert said == pytest.approx(left)


def test_the_first_log_counts_but_not_its_cache_hits(tmp_path):
    first, second, third = LARGE[:3]
    logs = [
        log(tmp_path / "a", {first: 40, second: 0.02}),
        log(tmp_path / "b", {first: 1, second: 20}),
    ]
    assert weigh([first, second, third], logs) == {first: 40, second: 20, third: pytest.approx(30)}


def test_the_forecast_recovers_when_the_cache_stops_hitting():
    seconds = {step: 0.02 if number < 50 else 30 for number, step in enumerate(LARGE)}
    said, left = forecasts(weigh(LARGE, []), seconds)[75]
    assert said == pytest.approx(left, rel=0.25)


def test_a_step_of_another_build_gets_no_forecast():
    assert Forecast(weigh(LARGE, []), 0).finish("g++ -c Module.cpp", 100) is None


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("[1/9] Building CXX object c10/a b.cpp.o", "c10/a b.cpp.o"),
        (
            "[1/9] Building NVCC (Device) object a.dir/./a_generated_b.cu.o",
            "a.dir/a_generated_b.cu.o",
        ),
        ("[1/9] Linking CXX shared library bin\\c10.dll", "bin/c10.dll"),
        ("[1/9] Generating a.h, b.h", "Generating a.h, b.h"),
        ("ninja: Entering directory `build'", None),
    ],
)
def test_a_line_of_progress_names_what_the_log_will(line, step):
    assert step_of(line) == step


def test_paths_with_spaces_and_drives_survive_the_manifest(tmp_path):
    statement = "build a$ b\\c.obj: CXX_COMPILER C$:\\my$ tree\\c.cpp | c.h || first"
    (tmp_path / "build.ninja").write_text(f"{statement}\n  FLAGS = /O2\n")
    manifest = Manifest(tmp_path / "build.ninja")
    assert manifest.sources() == {"a b/c.obj": "C:/my tree/c.cpp"}
    manifest.write_shortcut(tmp_path / "short.ninja", {"canary": ["a b/c.obj"]})
    written = (tmp_path / "short.ninja").read_text()
    assert written.startswith(f"{statement}\n  FLAGS = /O2\n")
    assert written.endswith("build canary: phony a$ b/c.obj\n")


def test_each_architecture_makes_only_the_cuda_files_heavier():
    steps = ["a/Sort.cu.o", "a/Sort.cpp.o"]
    one, seven = weigh(steps, [], archs=1), weigh(steps, [], archs=7)
    assert seven["a/Sort.cu.o"] > 3 * one["a/Sort.cu.o"]
    assert seven["a/Sort.cpp.o"] == one["a/Sort.cpp.o"]


def test_functorchs_slow_rules_do_not_slow_the_forecast_of_the_rest():
    folder = "caffe2/CMakeFiles/torch_cpu.dir/__/aten/src/ATen/functorch"
    rules = [f"{folder}/BatchRules{name}.cpp.o" for name in ("Loss", "Norm", "Pooling", "Views")]
    seconds = dict.fromkeys(rules, 30) | dict.fromkeys(LARGE, 5)
    said, left = forecasts(weigh(seconds, []), seconds)[len(rules) - 1]
    assert said == pytest.approx(left, rel=0.25)
