"""torchaudio's layout, and what its setup.py reads."""

from collections.abc import Sequence

from torchkiln.model.target import Target, numbers
from torchkiln.packages.package import FFMPEG, Companion, Package


def _variables(target: Target) -> dict[str, str]:
    # For SoX and FFmpeg, its build downloads archives from hosts of its own.
    return {"USE_CUDA": str(int(target.has_cuda)), "BUILD_SOX": "0", "USE_FFMPEG": "0"}


def _lacks(version: str, target: Target, linked: Sequence[str]) -> str | None:
    if numbers(version) < (2, 9) and not any("sox" in name or "avcodec" in name for name in linked):
        return (
            "read files through SoX or FFmpeg. Install soundfile beside it, or set BUILD_SOX or "
            "USE_FFMPEG to 1 in its `env`"
        )
    return None


TORCHAUDIO = Package(
    name="torchaudio",
    library_folder="torchaudio.libs",
    module="torchaudio",
    version_copy="torchaudio/version.py",
    optional_libraries=("libsox*", *FFMPEG),
    companion=Companion(
        upstream="https://github.com/pytorch/audio.git",
        marks=("src/torchaudio/__init__.py", "torchaudio/__init__.py"),
        top_level=("docs", "examples", "setup.py", "src", "test", "tools", "torchaudio"),
        checks=("resample", "lfilter", "cuda-lfilter"),
        compiled_from="0.1",
        gpu_code_from="0.10",
        python_folder=lambda version: "src/" if numbers(version) >= (2, 2) else "",
        variables=_variables,
        uses_cmake=True,
        lacks=_lacks,
    ),
)
