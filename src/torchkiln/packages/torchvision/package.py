"""torchvision's layout, and what its setup.py reads."""

from collections.abc import Sequence

from torchkiln.model.target import Target, numbers
from torchkiln.packages.package import FFMPEG, Companion, Package


def _variables(target: Target) -> dict[str, str]:
    return {
        "TORCHVISION_USE_NVJPEG": str(int(target.has_cuda)),
        # As in the official wheels. Left to itself, it links whatever FFmpeg the machine has.
        "TORCHVISION_USE_FFMPEG": "0",
        "TORCHVISION_USE_VIDEO_CODEC": "0",
    }


def _lacks(version: str, target: Target, linked: Sequence[str]) -> str | None:
    is_usual = target.has_cuda and numbers(version) >= (0, 10)
    if is_usual and not any("nvjpeg" in name for name in linked):
        return "decode JPEG on a GPU, which takes a CUDA toolkit with nvJPEG"
    return None


TORCHVISION = Package(
    name="torchvision",
    library_folder="torchvision.libs",
    module="torchvision",
    version_copy="torchvision/version.py",
    optional_libraries=FFMPEG,
    companion=Companion(
        upstream="https://github.com/pytorch/vision.git",
        marks=("torchvision/__init__.py",),
        top_level=("docs", "gallery", "references", "setup.py", "test", "torchvision"),
        checks=("nms", "roi-align", "jpeg", "png", "model", "cuda-ops"),
        compiled_from="0.3",
        gpu_code_from="0.3",
        requires=("numpy", "pillow", "requests", "six", "typing-extensions"),
        # They import a name that Pillow 7 removed.
        unstated_requires=lambda version: ["pillow<7"] if numbers(version) < (0, 5) else [],
        variables=_variables,
        libraries=("libjpeg-turbo", "libpng", "libwebp-base", "zlib"),
        include_variable="TORCHVISION_INCLUDE",
        library_variable="TORCHVISION_LIBRARY",
        lacks=_lacks,
    ),
)
