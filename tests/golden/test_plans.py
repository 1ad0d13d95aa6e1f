"""Default labels, and the keys of build trees, environments, toolchains and pins."""

import re
import shlex

import pytest

from . import kit

pytestmark = kit.on_linux_x86_64

CONFIGS = {
    "abi.toml": "[build]\ncxx11-abi = true\n",
    "old-abi.toml": "[build]\ncxx11-abi = false\n",
    "exclude.toml": '[wheel]\nexclude = ["libmpi*", "libfoo.so.1"]\n',
    "glibc.toml": '[wheel]\nglibc = "2.17"\n',
    "skip.toml": '[source]\nskip-submodules = ["third_party/ios-cmake"]\n',
    "packages.toml": '[docker]\npackages = ["libopenblas-dev", "jq"]\nnetwork = "host"\n',
    "cache.toml": '[cache]\nremote = "redis://cache.invalid"\n',
    "matrix.toml": """[matrix]
python = ["3.9", "3.10"]
cuda = ["11.7", "11.8", "cpu"]
exclude = ["3.9-cu118"]
[target."*-cu118".build]
gpus = ["RTX 4090"]
env = { USE_OPENCV = "0" }
""",
}
# Each minor release, with its defaults.
RELEASES = [
    *("v0.4.1 --cuda cpu", "v1.0.1 --cuda 10.0", "v1.1.0 --cuda 10.0", "v1.2.0", "v1.4.0"),
    *("v1.3.1 --python 3.7", "v1.5.1", "v1.6.0", "v1.7.1", "v1.8.1", "v1.9.1", "v1.10.2"),
    *("v1.11.0", "v1.12.1", "v1.13.1", "v2.0.0", "v2.1.2", "v2.2.2", "v2.3.1", "v2.4.1"),
    *("v2.5.1", "v2.6.0", "v2.7.1", "v2.8.0", "v2.9.1", "v2.10.0", "v2.11.0"),
    *(f"{each} --cuda cpu" for each in ("v1.6.0", "v1.13.1", "v2.6.0", "v2.12.1", "v2.14.1")),
]
CHOICES = [
    "v2.0.0 --patch c.patch",
    "v2.0.0 --env USE_OPENCV=0 --env 'CXXFLAGS=-O2 -DNAME=é'",
    "v2.0.0 --gpu 'RTX 3090' --gpu V100",
    "v2.0.0 --arch '7.0 8.6+PTX' --cuda 11.8",
    "v2.0.0 --cuda-libs static",
    "v2.0.0 --config abi.toml",
    "v2.0.0 --config glibc.toml",
    "v2.0.0 --config matrix.toml",
    "v1.6.0 --gpu 'GT 710'",
]


WITH_CONDA = [
    *RELEASES,
    *CHOICES,
    "v2.0.0 --patch python.patch --patch c.patch",
    "v2.0.0 --patch python.patch --route compile",
    "v2.0.0 --cuda-libs system",
    "v2.0.0 --env USE_CUDNN=0 --env BLAS=OpenBLAS --env USE_DISTRIBUTED=0",
    "v2.0.0 --jobs 3 --label acme.1",
    "v2.0.0 --wheel-version 2.0.0+cu117 --label acme.7",
    "v2.0.0 --config exclude.toml",
    "v2.0.0 --config skip.toml",
    "v2.0.0 --config cache.toml",
    "v2.0.0 --cuda-home cuda-11.7",
    "v2.6.0 --cuda 11.8 --cuda 12.6 --python 3.12 --python 3.13",
    "v2.6.0 --cuda-libs static",
    "v2.0.0 --platform linux-aarch64 --cuda cpu",
    "v2.6.0 --platform linux-aarch64 --cuda cpu",
]
WITH_DOCKER = [*RELEASES[1::2], *CHOICES, "v2.0.0 --config packages.toml"]
# None has CUDA: the host's keys would then hold the test's own folder.
ON_THE_HOST = [
    *(f"{each} --cuda cpu" for each in ("v1.4.0", "v1.13.1", "v2.0.0", "v2.6.0", "v2.14.1")),
    "v2.0.0 --cuda cpu --env CC=clang --env CXX=clang++",
]
GRAFTS = [
    *("v1.13.1", "v2.0.0", "v2.0.0 --cuda cpu", "v2.6.0 --cuda 12.6", "v2.0.0 --gpu V100"),
    *("v2.0.0 --cuda-libs pip", "v2.0.0 --cuda-libs system", "v2.0.0 --config exclude.toml"),
    *("v2.0.0 --platform windows-x86_64", "v2.0.0 --platform macos-arm64"),
    "v2.0.0 --platform linux-aarch64 --cuda cpu",
]
OTHERS = [
    *(f"{each} --platform windows-x86_64" for each in ("v1.6.0 --gpu 'GT 710'", "v2.0.0")),
    "v2.6.0 --platform windows-x86_64 --cuda cpu",
    *(f"{each} --platform macos-arm64" for each in ("v2.0.0", "v2.6.0")),
    "v1.13.1 --platform macos-x86_64",
    "v2.0.0 --image example.invalid/own:1",
    "v2.0.0 --image example.invalid/own:1 --cuda-home /opt/cuda --cuda 11.7 --env CXX=g++-11",
]

# The official wheel has the other one. The changelog's setting must find the stored builds.
HAD_THE_WRONG_ABI = [
    "v2.6.0 --cuda 11.8 --cuda 12.6 --python 3.12 --python 3.13 --builder conda",
    "v2.6.0 --platform linux-aarch64 --cuda cpu --builder conda",
]


@pytest.fixture
def plan(kiln):
    kit.write(".", CONFIGS)

    def run(flags):
        done = kiln("plan", "--commit", *shlex.split(flags))
        # A small disk refuses a plan, which is then still shown.
        assert set(done.errors) <= {"disk-too-small"}, done.stderr
        return list(map(decisions, done.body["targets"]))

    return run


def decisions(target):
    fields = ("name", "python", "cuda", "platform", "route", "builder", "version")
    text = " ".join(target["env"].values())
    keys = re.findall(r"/((?:trees|environments|toolchains)/[0-9a-f]{16})\b", text)
    return {name: target[name] for name in (*fields, "arch")} | {"keys": sorted(set(keys))}


@pytest.mark.parametrize(
    "flags",
    [
        *(f"{each} --builder conda" for each in WITH_CONDA),
        *(f"{each} --builder host" for each in ON_THE_HOST),
        *(f"{each} --patch python.patch" for each in GRAFTS),
        *OTHERS,
    ],
)
def test_versions_and_keys(plan, flags):
    more = " --config old-abi.toml" if flags in HAD_THE_WRONG_ABI else ""
    kit.assert_as_released("plans", flags, plan(flags + more))


@pytest.mark.parametrize("flags", WITH_DOCKER)
def test_a_build_begun_in_a_container_is_found_again(plan, flags):
    """A container's paths show no key. But with no engine, `auto` takes docker only if it finds
    the build's pin and its tree."""

    def folders():
        begun = kit.folders_asked_for(lambda: plan(f"{flags} --builder docker"))
        sought = kit.folders_asked_for(lambda: plan(flags))
        trees = [each for each in begun if each.startswith("trees/")]
        return trees + [each for each in sought if each.startswith("pins/")]

    for folder in kit.recorded("containers", flags, folders):
        (kit.HOME / folder).mkdir(parents=True)
    targets = plan(flags)
    assert {each["builder"] for each in targets} == {"docker"}
    kit.assert_as_released("plans", f"{flags} (begun with docker)", targets)
