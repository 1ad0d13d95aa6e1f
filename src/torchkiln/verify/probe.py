"""The smoke checks that run under the target's Python: one file, for any Python from 2.7 up.

Usage: probe.py SPEC RESULTS CHECK...

One JSON line per check is appended to RESULTS as soon as it is known, so that the caller can tell
which check a crash belongs to, and go on with the next.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
import time
import traceback

A = [[1.0, 2.0], [3.0, 4.0]]
B = [[5.0, 6.0], [7.0, 8.0]]
A_TIMES_B = [19.0, 22.0, 43.0, 50.0]
A_SINGULAR_VALUES = [5.4649857, 0.3659662]
# Those of cuDNN's parts that answer without a driver.
CUDNN_PARTS = {
    8: ["OpsInfer", "OpsTrain", "AdvInfer", "AdvTrain"],
    9: ["Graph", "Ops", "Adv"],
}
EXTENSION = """
#include <c10/core/DeviceType.h>
extern "C" int name_length() { return c10::DeviceTypeName(c10::DeviceType::CPU).size(); }
"""

spec = {}
notes = {}


class Skip(Exception):
    pass


class NoGpu(Skip):
    pass


def expect(condition, complaint):
    if not condition:
        raise AssertionError(complaint)


def api(path):
    """Old releases lack some of what is checked."""
    import torch

    found = torch
    for name in path.split("."):
        if not hasattr(found, name):
            raise Skip("this torch has no torch." + path)
        found = getattr(found, name)
    return found


def tensor(values):
    import torch

    return torch.tensor(values) if hasattr(torch, "tensor") else api("FloatTensor")(values)


def variable(values, **options):
    return api("autograd.Variable")(tensor(values), **options)


def flat(values):
    return [x for value in values for x in flat(value)] if isinstance(values, list) else [values]


def expect_close(result, wanted):
    got = flat(getattr(result, "data", result).tolist())
    is_close = all(abs(x - y) <= 1e-3 * max(1, abs(y)) for x, y in zip(got, wanted))
    expect(len(got) == len(wanted) and is_close, "got %s instead of %s" % (got, wanted))


def mapped():
    with open("/proc/self/maps") as maps:
        paths = set(line.split(None, 5)[-1].strip() for line in maps)
    return sorted(path for path in paths if path.startswith("/") and ".so" in path)


def plain(name):
    """A library's name without the hash that some repacks put into it."""
    return re.sub(r"-[0-9a-f]{8}(?=[.-])", "", os.path.basename(name))


def mapped_as(name):
    stem = plain(name).split(".")[0]
    return [path for path in mapped() if plain(path).split(".")[0] == stem]


def check_import():
    import torch

    inside = os.path.realpath(torch.__file__).startswith(os.path.realpath(sys.prefix))
    expect(inside, "torch was imported from " + torch.__file__)
    return "torch %s under Python %d.%d" % ((torch.__version__,) + sys.version_info[:2])


def check_version():
    stated, wanted = str(api("__version__")), spec["version"]
    # Official wheels on PyPI name their variant only at run time.
    expect(
        wanted in (stated, stated.split("+")[0]), "torch says %s, the wheel %s" % (stated, wanted)
    )
    return stated


def check_arch_list():
    import torch

    # The public function is absent before 1.6, and empty without a GPU before 2.13.
    public = getattr(getattr(torch, "cuda", None), "get_arch_list", list)()
    private = getattr(getattr(torch, "_C", None), "_cuda_getArchFlags", str)() or ""
    notes["reported"] = list(public) or private.split()
    return "get_arch_list()" if public else "_cuda_getArchFlags()"


def check_matmul():
    expect_close(api("mm")(tensor(A), tensor(B)), A_TIMES_B)


def check_backward():
    x = variable(A, requires_grad=True)
    (x * x).sum().backward()
    expect_close(x.grad, [2.0, 4.0, 6.0, 8.0])


def check_convolution(place=lambda value: value):
    convolve = api("nn.functional.conv2d")
    image = variable([[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]]])
    expect_close(convolve(place(image), place(variable([[A]]))).cpu(), [37.0, 47.0, 67.0, 77.0])


def check_svd(place=lambda value: value):
    expect_close(api("svd")(place(tensor(A)))[1].cpu(), A_SINGULAR_VALUES)


def check_numpy():
    if not spec["numpy"]:
        raise Skip("it was built without NumPy")
    import numpy

    back = api("from_numpy")(numpy.array(A, dtype="float32")).numpy()
    expect(back.tolist() == A, "an array came back as %s" % back.tolist())
    return "with NumPy " + numpy.__version__


def need_gpu():
    if spec["gpu_obstacle"]:
        raise (NoGpu if spec["gpu_is_missed"] else Skip)(spec["gpu_obstacle"])
    # If nvidia-smi shows a card and torch cannot use it, that is a failure and not a skip.
    if not spec["has_gpu"] and not api("cuda.is_available")():
        raise NoGpu("this machine has no GPU")


def on_gpu(value):
    return value.cuda()


def check_cuda_tensor():
    need_gpu()
    started = time.time()
    a, b = tensor(A).cuda(), tensor(B).cuda()
    result = api("mm")(a + a, b).cpu()
    notes["seconds"] = time.time() - started
    expect_close(result, flat(api("mm")(tensor(A) + tensor(A), tensor(B)).tolist()))
    return "the first call took %.1f s" % notes["seconds"]


def check_cuda_convolution():
    need_gpu()
    check_convolution(on_gpu)


def check_cuda_svd():
    need_gpu()
    check_svd(on_gpu)


def check_cuda_fft():
    need_gpu()
    # The absolute value of a complex tensor is a kernel that NVRTC compiles on the spot.
    spectrum = api("fft.fft")(tensor([1.0, 2.0, 3.0, 4.0]).cuda())
    expect_close(spectrum.abs().cpu(), [10.0, 8**0.5, 2.0, 8**0.5])


def check_cudnn():
    version = api("backends.cudnn.version")() if spec["has_cuda"] else None
    if not version:
        raise Skip("it was built without cuDNN")
    major = version // (10000 if version >= 90000 else 1000)
    for path in mapped_as("libcudnn"):
        for part in CUDNN_PARTS.get(major, []):
            status = getattr(ctypes.CDLL(path), "cudnn%sVersionCheck" % part)()
            expect(status == 0, "cuDNN's part %s gave status %d" % (part, status))
    return "cuDNN %d" % version


def check_nvrtc():
    if not spec["nvrtc"]:
        raise Skip("it does not use NVRTC")
    nvrtc = ctypes.CDLL((mapped_as(spec["nvrtc"]) + [spec["nvrtc"]])[0])
    program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 16)
    kernel = b"__global__ void twice(float *x) { x[0] *= 2; }"
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), kernel, b"twice.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, 0, None)
    nvrtc.nvrtcGetProgramLog(program, log)
    expect(status == 0, "NVRTC gave error %d: %s" % (status, log.value.decode().strip()))
    return "compiled a kernel"


def check_lazy_libraries():
    loaded = []
    for path in spec["lazy"]:
        try:
            ctypes.CDLL(path)
            loaded.append(os.path.basename(path))
        except OSError as problem:
            expect(str(problem).startswith("libcuda.so.1:"), str(problem))
    if not loaded:
        raise Skip("it has none that loads without a driver")
    return "loaded " + ", ".join(loaded)


def load_by_name(names, kind):
    """As a prebuilt extension would. It must get the copy that torch has loaded."""
    names = [name for name in names if mapped_as(name)]
    if not names:
        raise Skip("it loads no " + kind)
    for name in names:
        before = mapped_as(name)
        ctypes.CDLL(plain(name))
        expect(mapped_as(name) == before, "loaded twice: " + ", ".join(mapped_as(name)))
    return ", ".join(map(plain, names))


def check_library_names():
    return load_by_name(spec["nvidia"], "NVIDIA library")


def check_openmp():
    return load_by_name(spec["openmp"], "OpenMP runtime")


def check_extension():
    root = os.path.dirname(api("__file__"))
    if not os.path.exists(os.path.join(root, "include", "c10", "core", "DeviceType.h")):
        raise Skip("it ships no c10 headers")
    if not spec["cxx"]:
        raise Skip("this machine has no C++ compiler")
    with open("extension.cpp", "w") as source:
        source.write(EXTENSION)
    abi = "-D_GLIBCXX_USE_CXX11_ABI=%d" % api("compiled_with_cxx11_abi")()
    argv = [spec["cxx"], spec["cxx_standard"], abi, "-shared", "-fPIC", "-w", "extension.cpp"]
    argv += ["-I", os.path.join(root, "include"), "-L", os.path.join(root, "lib"), "-lc10"]
    argv += ["-Xlinker", "-rpath", "-Xlinker", os.path.join(root, "lib")]
    compiler = subprocess.Popen(argv + ["-o", "extension.so"], stderr=subprocess.PIPE)
    errors = compiler.communicate()[1].decode("utf-8", "replace")
    expect(compiler.returncode == 0, errors[:600])
    expect(ctypes.CDLL("./extension.so").name_length() == len("CPU"), "it gave a wrong answer")
    return "built and loaded a library against torch/lib"


def check_self_contained():
    notes["mapped"] = mapped()


def outcome(name):
    notes.clear()
    try:
        import torch  # noqa: F401

        return "passed", globals()["check_" + name.replace("-", "_")]() or "the result is right"
    except Skip as skip:
        return "failed" if isinstance(skip, NoGpu) and spec["require_gpu"] else "skipped", str(skip)
    except Exception:
        lines = traceback.format_exception_only(*sys.exc_info()[:2])
        return "failed", "".join(lines).replace("AssertionError: ", "").strip()[:1000]


def main(spec_file, results_file, *names):
    with open(spec_file) as file:
        spec.update(json.load(file))
    for name in names:
        status, reason = outcome(name)
        with open(results_file, "a") as results:
            results.write(json.dumps(dict(notes, id=name, status=status, reason=reason)) + "\n")
        if name == "import" and status == "failed":
            return


if __name__ == "__main__":
    main(*sys.argv[1:])
