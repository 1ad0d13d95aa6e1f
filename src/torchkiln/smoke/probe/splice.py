"""Whether the code of a splice is what a process gets.

Also a script, for a process that starts as a LibTorch program does: python splice.py SPEC
"""

import ctypes
import hashlib
import json
import os
import struct
import subprocess
import sys


def start_of(path):
    """Where the library is mapped. No other file of its name may be."""
    with open("/proc/self/maps") as maps:
        rows = [line.rstrip("\n").split(None, 5) for line in maps]
    rows = [row for row in rows if os.path.basename(row[-1]) == os.path.basename(path)]
    files = sorted({row[-1] for row in rows})
    if files != [os.path.realpath(path)]:
        raise AssertionError("%s is loaded from %s" % (path, ", ".join(files) or "nowhere"))
    return min(int(row[0].split("-")[0], 16) for row in rows)


def leads_to(address):
    opcode, distance = struct.unpack("<Bi", ctypes.string_at(address, 5))
    return address + 5 + distance if opcode == 0xE9 else None


def verify(path, record):
    start, code = start_of(path), record["code"]
    loaded = ctypes.string_at(start + code["address"], code["size"])
    if hashlib.sha256(loaded).hexdigest() != code["sha256"]:
        raise AssertionError("the new code of %s is not in memory" % path)
    for row in record["replaced"]:
        entries = [start + row["address"]]
        if row["exported"]:
            entries.append(
                ctypes.cast(ctypes.CDLL(path)[str(row["symbol"])], ctypes.c_void_p).value
            )
        if any(leads_to(entry) != start + row["new_address"] for entry in entries):
            raise AssertionError("%s does not lead to its new code" % row["function"])


def check_splice():
    from .common import expect, spec

    for path, record in spec["spliced"].items():
        verify(path, record)
    child = subprocess.Popen(
        [sys.executable, "-E", "-s", os.path.splitext(__file__)[0] + ".py", sys.argv[1]],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    output = child.communicate()[0].decode("utf-8", "replace").strip()
    expect(child.returncode == 0, "with the libraries loaded first: " + output[-300:])
    count = sum(len(record["replaced"]) for record in spec["spliced"].values())
    return "%d replaced functions jump to their new code, also when loaded before torch" % count


def main(spec_file):
    with open(spec_file) as file:
        spliced = json.load(file)["spliced"]
    # One by one and before torch, with all their symbols bound at once.
    folder = os.path.dirname(min(spliced))
    for name in ("libtorch_global_deps.so", "libc10.so", "libtorch_cpu.so"):
        if os.path.exists(os.path.join(folder, name)):
            ctypes.CDLL(os.path.join(folder, name), os.RTLD_NOW | os.RTLD_GLOBAL)
    __import__("torch")
    for path, record in spliced.items():
        verify(path, record)


if __name__ == "__main__":
    main(sys.argv[1])
