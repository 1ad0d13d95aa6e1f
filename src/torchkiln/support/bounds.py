"""How large and how deep each thing that we read may be. docs/reference.md lists them all.

Each is far above real use, so what exceeds one is nearly always the wrong file.
"""

from dataclasses import dataclass
from pathlib import Path

from torchkiln.support.errors import Refusal, refusal

_KIB, _MIB, _GIB = 1 << 10, 1 << 20, 1 << 30


@dataclass(frozen=True)
class Bound:
    what: str
    most: int
    unit: str
    fix: str

    def __str__(self) -> str:
        for scale, name in ((_GIB, "GiB"), (_MIB, "MiB"), (_KIB, "KiB")):
            if self.unit == "bytes" and self.most >= scale:
                return f"{self.most // scale} {name}"
        return f"{self.most:,} {self.unit}"

    def check(self, amount: int, subject: object) -> None:
        if amount > self.most:
            raise self.passed_by(subject)

    def passed_by(self, subject: object) -> Refusal:
        message = f"{subject} is over the limit of {self} for {self.what}."
        return refusal("input-too-large", message, self.fix)

    def fitting(self, path: Path) -> Path:
        """The file, once its size is known to fit."""
        self.check(path.stat().st_size, path)
        return path


_IS_IT_A_CONFIG = "Check that this file is the config."
_COMMIT_IT = "Commit these changes in a clone, and give that as --source."
_ONLY_THE_SOURCE = "Give PyTorch's source alone, without builds or data sets, or a git clone."
_IS_IT_A_WHEEL = "Check that this is the wheel that you mean, and that only torch is packed in it."

CONFIG = Bound("a config", _MIB, "bytes", _IS_IT_A_CONFIG)
CONFIG_DEPTH = Bound("the nesting of a config", 16, "levels", _IS_IT_A_CONFIG)
LIST = Bound("a list or a table of settings", 1000, "entries", "Use a folder or a pattern.")
VALUE = Bound("a value", 32_000, "characters", "Put the text in a file, and name that file.")
NAME = Bound("a ref, a GPU or an image", 250, "characters", "Give only its name.")
# With the rest of a wheel's name, both must fit into the 255 bytes of a file's.
LABEL = Bound("a label or a version", 64, "characters", "Shorten it: it is part of a file's name.")
MATRIX = Bound("a matrix", 500, "targets", "Split it into several configs.")

SERIES = Bound("a quilt series", _MIB, "bytes", "List one patch's name on each line.")
PATCHES = Bound("the number of patches", 5000, "patches", _COMMIT_IT)
PATCH_BYTES = Bound("all patches together", 256 * _MIB, "bytes", _COMMIT_IT)

SOURCE_FILES = Bound("the files of a folder or an archive", 1_000_000, "files", _ONLY_THE_SOURCE)
SOURCE_BYTES = Bound("a folder or an unpacked archive", 50 * _GIB, "bytes", _ONLY_THE_SOURCE)
PATH_DEPTH = Bound("a path in a folder or an archive", 100, "levels", "Remove that deep folder.")
SUBMODULES = Bound("the number of submodules", 2000, "submodules", "Use skip-submodules.")
SUBMODULE_DEPTH = Bound("the nesting of submodules", 16, "levels", "Use skip-submodules.")

ZIP_DIRECTORY = Bound("the directory of a zip", 256 * _MIB, "bytes", "Check that it is the file.")
WHEEL_FILES = Bound("the files of a wheel", 250_000, "files", _IS_IT_A_WHEEL)
WHEEL_BYTES = Bound("an unpacked wheel", 100 * _GIB, "bytes", _IS_IT_A_WHEEL)
WHEEL_TEXT = Bound("a text in a wheel or an index", 64 * _MIB, "bytes", _IS_IT_A_WHEEL)
BINARY_TABLE = Bound("a table in a library", 128 * _MIB, "bytes", _IS_IT_A_WHEEL)
WHEELS = Bound("a folder of wheels", 1000, "wheels", "Move older wheels out of that folder.")

RECORD = Bound("a verdict or a manifest", 64 * _MIB, "bytes", "Delete it, and make it again.")

# A syntax tree takes a hundred times its source in memory. Larger files ship unchecked.
PARSED_PYTHON = Bound("a patched Python file whose syntax is checked", 2 * _MIB, "bytes", "")

# A log is never refused: what exceeds these is broken into lines, or left out.
LOG_LINE = Bound("a line of a log", 128 * _KIB, "bytes", "")
LOG_WARNINGS = Bound("the warnings of a log", 100, "warnings", "")
