"""Every flag, declared once. This module stays light: --help imports it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Flag:
    help: str
    kind: Literal["value", "repeats", "switch"] = "value"


FLAGS = {
    "config": Flag("A TOML file, or the name of one in configs/."),
    "commit": Flag("A tag, a branch or a hash."),
    "source": Flag("A git URL, a folder or an archive. Without --commit: its HEAD."),
    "patch": Flag("A patch, or a folder of them. Repeats.", "repeats"),
    "pick": Flag("An upstream commit or pull/N to backport. Repeats.", "repeats"),
    "python": Flag("A Python version, such as 3.9. Repeats.", "repeats"),
    "cuda": Flag("11.7, cu117 or cpu. Repeats.", "repeats"),
    "arch": Flag('GPU architectures, such as "7.0 8.0+PTX".'),
    "gpu": Flag('A card, such as "GT 710", or local. Repeats.', "repeats"),
    "platform": Flag("linux-x86_64 or linux-aarch64. Default: this machine's."),
    "builder": Flag("auto, docker, conda or host."),
    "image": Flag("A base image for the docker builder."),
    "cuda-home": Flag("The folder of a CUDA toolkit: on this machine, or in the image."),
    "route": Flag("auto, compile or graft."),
    "base-wheel": Flag("The official wheel to graft onto, instead of a download."),
    "cuda-libs": Flag("bundle (the default), pip, system or static."),
    "label": Flag("The end of the version: acme.1 gives 2.0.0+cu117.acme.1."),
    "wheel-version": Flag("The whole version, such as 2.0.0+cu117."),
    "env": Flag("NAME=VALUE for PyTorch's build. Repeats.", "repeats"),
    "jobs": Flag("Compilers at once. Default: from cores and memory."),
    "offline": Flag("A folder that fetch filled. Nothing is then taken from the network."),
    "require-gpu": Flag("Fail, rather than skip, a check that finds no GPU.", "switch"),
    "no-smoke": Flag("Deliver the wheel untested, marked unverified.", "switch"),
    "out": Flag("The folder for the result. Default: dist, but for fetch and publish."),
    "wheel": Flag("Any torch wheel."),
    "libs": Flag("A folder or an nvidia-* wheel to take libraries from. Repeats.", "repeats"),
    "against": Flag("A wheel to compare with, or official (the default)."),
    "wheels": Flag("A folder of wheels. Default: dist."),
    "report": Flag("The folder of validate's reports. Default: report, among the wheels."),
    "log": Flag("The log of a failed build, ours or anyone's."),
    "also": Flag("A part or a build that status shows, or all. Repeats.", "repeats"),
    "json": Flag("Print one JSON object; progress goes to standard error.", "switch"),
}

STAGE_FLAGS = (
    *("config", "commit", "source", "patch", "pick", "python", "cuda", "arch", "gpu", "platform"),
    *("builder", "image", "cuda-home", "route", "base-wheel", "cuda-libs", "label"),
    *("wheel-version", "env", "jobs", "offline"),
)
BUILD_FLAGS = (*STAGE_FLAGS, "require-gpu", "no-smoke", "out")
