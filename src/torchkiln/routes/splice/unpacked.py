"""The official wheel's libraries and headers on disk, and what they say of their own build."""

import hashlib
import json
import re
from functools import cached_property
from pathlib import Path

from torchkiln.catalog import libraries, splice
from torchkiln.formats import elf
from torchkiln.formats.elf_library import Library
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.target import numbers
from torchkiln.model.workspace import Workspace
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.routes.splice.refusals import unsafe
from torchkiln.support import events, store

HEADERS, LIBRARIES = "torch/include", "torch/lib"
_MAIN, _CORE = "libtorch_cpu.so", "libc10.so"
_SHAPES_CODE = re.compile(r"-([DUOm]|f(?!diagnostics|plugin)|std=).*")


class Unpacked:
    def __init__(self, wheel: TorchWheel, workspace: Workspace) -> None:
        self.wheel = wheel
        if absent := [n for n in splice.libraries() if f"{LIBRARIES}/{n}" not in wheel.members]:
            raise unsafe(f"the official wheel has no {absent[0]}")
        self.folder = workspace.stage("unpacked", fingerprint(wheel.identity))
        listing = store.once(self.folder, self._unpack).path
        # git's hash of each header and Python file.
        self.blobs: dict[str, str] = json.loads(listing.read_text())
        self.libraries = {name: Library(self.library_path(name)) for name in splice.libraries()}
        for name, library in self.libraries.items():
            if ".symtab" not in library.sections:
                raise unsafe(f"the official {name} has no symbol table")

    def library_path(self, name: str) -> Path:
        return self.folder / LIBRARIES / name

    def _unpack(self) -> store.Stored:
        events.step("splice", f"unpacking the libraries and headers of {self.wheel.path.name}")
        blobs, written = {}, []
        for name, member in self.wheel.members.items():
            folder, _, base = name.rpartition("/")
            is_header = name.startswith(f"{HEADERS}/")
            is_linked = base in splice.libraries() or libraries.is_openmp(base)
            if is_header or name.endswith(".py"):
                content = member.read()
                blob = b"blob %d\0%s" % (len(content), content)
                blobs[name] = hashlib.sha1(blob, usedforsecurity=False).hexdigest()
            if is_header or (folder == LIBRARIES and is_linked):
                path = self.folder / name
                path.parent.mkdir(parents=True, exist_ok=True)
                self.wheel.verify(member)
                with path.open("wb") as file:
                    file.writelines(member.chunks())
                written.append(path)
        listing = self.folder / "blobs.json"
        listing.write_text(json.dumps(blobs))
        return store.Stored(listing, inputs=tuple(p for p in written if ".so" in p.name))

    @cached_property
    def compiler(self) -> str:
        """As `g++ --version` gives it, such as `(GNU) 9.3.1 20200408 (Red Hat 9.3.1-2)`."""
        named = self.libraries[_CORE].section(".comment").decode(errors="replace").split("\0")
        known = [each.removeprefix("GCC: ") for each in named if re.match(r"GCC: .*\) \d", each)]
        if not known:
            raise unsafe("the official libraries were not compiled by gcc")
        # The others compiled the system's start-up files.
        return max(known, key=gcc_version)

    @property
    def lacks_sleef_header(self) -> bool:
        is_shipped = f"{HEADERS}/sleef.h" in self.wheel.members
        return not is_shipped and self.libraries[_MAIN].has_in_a_name("Sleef_")

    @property
    def newest_glibc(self) -> tuple[int, ...]:
        """Of those that its symbols need."""
        needed = set[str]().union(*self.libraries[_MAIN].elf.versions.values())
        found = filter(None, map(re.compile(r"GLIBC_([\d.]+)").fullmatch, needed))
        return max((numbers(each[1]) for each in found), default=())

    @cached_property
    def flags(self) -> list[str]:
        """CMAKE_CXX_FLAGS, which the library keeps for `torch.__config__.show()`, and more
        that its symbols show."""
        stated = self.libraries[_MAIN].text_around(b" -fvisibility-inlines-hidden ")
        if not stated:
            raise unsafe(f"the official {_MAIN} does not say with which flags it was compiled")
        # Of its own names: it also has parts of libstdc++, for both ABIs.
        has_new_abi = bool(
            re.search(rb"\0_ZNK?3c10\w*cxx11", self.libraries[_CORE].section(".dynstr"))
        )
        abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(has_new_abi)}"
        macros = [
            f"-D{macro}" if self.libraries[library].has_in_a_name(name) else f"-U{macro}"
            for macro, (library, name) in splice.signs().items()
        ]
        return [*filter(_SHAPES_CODE.fullmatch, stated.split()), abi, *macros]

    @cached_property
    def source_folder(self) -> str:
        """What `__FILE__` began with in the official build."""
        return (self.spelling(_CORE, "c10/core/") or "").removesuffix("c10/core/")

    def spelling(self, library: str, path: str) -> str | None:
        """A source file's path as the library's messages have it."""
        text = self.libraries[library].text_around(path.encode()) or ""
        found = re.search(rf"[\w./-]*{re.escape(path)}", text)
        return found[0] if found else None

    def others_naming(self, symbols: set[str]) -> dict[str, str]:
        """For each symbol that one of the wheel's other binaries imports, that binary."""
        users: dict[str, str] = {}
        for name, member in self.wheel.members.items():
            is_own = name.rpartition("/")[2] in self.libraries
            if not is_own and re.search(r"\.so\b|^torch/bin/", name):
                with member.reader() as read:
                    linked = elf.read_elf(read) if member.head().startswith(elf.MAGIC) else None
                    names = elf.symbol_names(read, linked) if linked else b""
                users |= {each: name for each in symbols if f"{each}\0".encode() in names}
        return users


def gcc_version(banner: str) -> tuple[int, int]:
    found = re.search(r"\) (\d+)\.(\d+)", banner)
    return (int(found[1]), int(found[2])) if found else (0, 0)
