"""One cell of the matrix, and the spellings of its parts."""

import re
from dataclasses import dataclass
from functools import cache

CPU = "cpu"
USUAL_PLATFORM = "linux-x86_64"
# What platform.system() and sys.platform say on each system.
_SYSTEMS = {
    "linux": ("Linux", "linux"),
    "windows": ("Windows", "win32"),
    "macos": ("Darwin", "darwin"),
}


@cache
def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers of a version: (1, 13, 0) for 1.13.0a0."""
    leading = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, leading[0].split("."))) if leading else ()


def minor(version: str) -> str:
    return ".".join(map(str, numbers(version)[:2]))


def variant(cuda: str) -> str:
    return CPU if cuda == CPU else "cu" + cuda.replace(".", "")


@dataclass(frozen=True)
class Target:
    python: str
    cuda: str
    platform: str

    @property
    def variant(self) -> str:
        return variant(self.cuda)

    @property
    def name(self) -> str:
        return f"{self.python}-{self.variant}"

    @property
    def has_cuda(self) -> bool:
        return self.cuda != CPU

    @property
    def system(self) -> str:
        """linux, windows or macos."""
        return self.platform.partition("-")[0]

    @property
    def cpu(self) -> str:
        return self.platform.partition("-")[2]

    @property
    def python_tag(self) -> str:
        return "cp" + self.python.replace(".", "")

    @property
    def markers(self) -> dict[str, str]:
        """The environment in which requirement markers are judged."""
        is_windows = self.system == "windows"
        return {
            "python_version": self.python,
            "python_full_version": f"{self.python}.0",
            "platform_system": _SYSTEMS[self.system][0],
            "sys_platform": _SYSTEMS[self.system][1],
            "os_name": "nt" if is_windows else "posix",
            "platform_machine": "AMD64" if is_windows else self.cpu,
            "extra": "",
        }
