"""Every flag and variable, declared once. This module stays light: --help imports it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Flag:
    # What stands for its value in the help. A switch has none.
    value: str | None
    meaning: str
    repeats: bool = False

    @property
    def help(self) -> str:
        return f"{self.meaning} Repeats." if self.repeats else self.meaning


FLAGS = {
    "config": Flag("FILE", "A TOML file, or the name of one in configs/."),
    "commit": Flag("REF", "A tag, a branch or a hash."),
    "source": Flag("URL", "A git URL, a folder or an archive. Without --commit: its HEAD."),
    "patch": Flag("PATH", "A patch, or a folder of them.", repeats=True),
    "pick": Flag("REF", "An upstream commit or pull/N to backport.", repeats=True),
    "dirty": Flag(None, "Build the checkout in --source as it stands, with uncommitted work."),
    "python": Flag("VERSION", "A Python version, such as 3.9.", repeats=True),
    "cuda": Flag("VERSION", "11.7, cu117 or cpu.", repeats=True),
    "arch": Flag("LIST", 'GPU architectures, such as "7.0 8.0+PTX".'),
    "gpu": Flag("NAME", 'A card, such as "GT 710", or local.', repeats=True),
    "platform": Flag(
        "NAME",
        "linux-x86_64, linux-aarch64, windows-x86_64, macos-arm64 or macos-x86_64. "
        "Default: this machine's.",
    ),
    "builder": Flag("NAME", "auto, docker, conda or host."),
    "image": Flag("NAME", "A base image for the docker builder."),
    "cuda-home": Flag("DIR", "The folder of a CUDA toolkit: on this machine, or in the image."),
    "route": Flag("NAME", "auto, compile, graft or splice."),
    "base-wheel": Flag(
        "FILE", "The official wheel to graft or splice onto, instead of a download."
    ),
    "cuda-libs": Flag("HOW", "bundle (the default), pip, system or static."),
    "label": Flag("TEXT", "The end of the version: acme.1 gives 2.0.0+cu117.acme.1."),
    "wheel-version": Flag("VERSION", "The whole version, such as 2.0.0+cu117."),
    "env": Flag("NAME=VALUE", "A variable for PyTorch's build.", repeats=True),
    "jobs": Flag("N", "Compilers at once. Default: from cores and memory."),
    "offline": Flag("DIR", "A folder that fetch filled. Nothing is then taken from the network."),
    "package": Flag(
        "NAME",
        "torchvision, torchaudio, or any extension's git URL, folder or archive.",
        repeats=True,
    ),
    "require-gpu": Flag(None, "Fail, rather than skip, a check that finds no GPU."),
    "no-smoke": Flag(None, "Deliver the wheel untested, marked unverified."),
    "out": Flag(
        "DIR",
        "The folder for the result. Default: dist for wheels, checkout for edit, patches/REF for "
        "save and rebase, none for bisect.",
    ),
    "onto": Flag("REF", "The tag, branch or hash to carry the patches to."),
    "onto-wheel": Flag("FILE", "The official wheel to carry them to, instead of a download."),
    "wheel": Flag("FILE", "Any torch wheel."),
    "libs": Flag("PATH", "A folder or an nvidia-* wheel to take libraries from.", repeats=True),
    "against": Flag("FILE", "A wheel to compare with, or official (the default)."),
    "lines": Flag(None, "Also show the changed lines of the Python files."),
    "tests-only": Flag(None, "Run only the config's own tests, and record no verdict."),
    "wheels": Flag("DIR", "A folder of wheels. Default: dist."),
    "report": Flag("DIR", "The folder of validate's reports. Default: report, among the wheels."),
    "log": Flag("FILE", "The log of a failed build, ours or anyone's."),
    "good": Flag("REF", "A commit on which the test passes."),
    "bad": Flag("REF", "A later commit on which it fails."),
    "test": Flag("COMMAND", "A line for the shell. Exit 0 means good, 125 skip, 1 to 127 bad."),
    "also": Flag("PART", "A part or a build that status shows, or all.", repeats=True),
    "dry": Flag(None, "Show what would go, and remove nothing."),
    "show-env": Flag(None, "Also show the variables that the build is given."),
    "json": Flag(None, "Print one JSON object; progress goes to standard error."),
}

STAGE_FLAGS = (
    *("config", "commit", "source", "patch", "pick", "python", "cuda", "arch", "gpu", "platform"),
    *("builder", "image", "cuda-home", "route", "base-wheel", "cuda-libs", "label"),
    *("wheel-version", "env", "jobs", "offline", "dirty"),
)

VARIABLES = {
    "TORCHKILN_HOME": "The workspace, with all work and caches. On Linux, ~/.cache/torchkiln.",
    "TORCHKILN_CONFIG": "The config when --config names none. Default: configs/default.toml.",
    "TORCHKILN_BUILDERS": 'The builders that auto may take, such as "conda host".',
    "TORCHKILN_CACHE": "The address of a team's compiler cache. It overrides the config's.",
    "TORCHKILN_FARM": "The address of a build farm's scheduler. It overrides the config's.",
    "TORCHKILN_EMULATOR": "The command that runs another CPU's Linux programs, for smoke.",
    "TORCHKILN_NVIDIA_MIRROR": "The address of a copy of NVIDIA's downloads.",
}


def spelt(name: str) -> str:
    return f"--{name} {FLAGS[name].value or ''}".rstrip()
