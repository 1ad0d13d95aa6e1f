"""What torch says of itself, and what it computes without a GPU."""

import os
import re
import socket
import sys

import torch

from .common import (
    A_SINGULAR_VALUES,
    A,
    B,
    Skip,
    api,
    details,
    expect,
    expect_close,
    optional,
    spec,
    tensor,
)

BEFORE_1_0 = ("0.", "1.0.0a0")

A_TIMES_B = [19.0, 22.0, 43.0, 50.0]
IMAGE = [[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]]]
# Where torch says whether it has a feature.
FEATURES = [
    ("MKL", "backends.mkl.is_available"),
    ("oneDNN", "backends.mkldnn.is_available"),
    ("XNNPACK", "backends.xnnpack.enabled"),
    ("distributed", "distributed.is_available"),
]
CUDA_FEATURES = [
    ("cuDNN", "backends.cudnn.is_available"),
    # torch.cuda.has_magma is false in older releases until a GPU is used.
    ("MAGMA", "_C._has_magma"),
    ("NCCL", "distributed.is_nccl_available"),
]


def check_import():
    inside = os.path.realpath(torch.__file__).startswith(os.path.realpath(sys.prefix))
    expect(inside, "torch was imported from " + torch.__file__)
    return "torch %s under Python %d.%d" % ((torch.__version__,) + sys.version_info[:2])


def check_version():
    stated, wanted = str(api("__version__")), spec["version"]
    # Official wheels on PyPI name their variant only at run time.
    expect(
        wanted in (stated, stated.split("+")[0]), "torch says %s, the wheel %s" % (stated, wanted)
    )
    number = (optional("_C._cuda_getCompiledVersion") or int)()
    if not number:
        return stated
    cuda = "%d.%d" % (number // 1000, number % 1000 // 10)
    complaint = "its binaries are for CUDA %s, and torch.version.cuda is %s" % (cuda, spec["cuda"])
    expect(cuda == spec["cuda"], complaint)
    return "%s, for CUDA %s" % (stated, cuda)


def check_commit():
    commit = api("version.git_version")
    expect(commit not in ("", "Unknown"), "torch.version.git_version is %r" % commit)
    return commit


def check_arch_list():
    # The public function is absent before 1.6, and empty without a GPU before 2.13.
    public = (optional("cuda.get_arch_list") or list)()
    private = (optional("_C._cuda_getArchFlags") or str)() or ""
    details["reported"] = list(public) or private.split()
    return "get_arch_list()" if public else "_cuda_getArchFlags()"


def check_cxx_abi():
    details["is_cxx11"] = bool(api("compiled_with_cxx11_abi")())


def check_features():
    has, lacks = [], []
    for name, path in FEATURES + (CUDA_FEATURES if spec["has_cuda"] else []):
        answer = optional(path)
        if answer is not None:
            (has if (answer() if callable(answer) else answer) else lacks).append(name)
    if not has + lacks:
        raise Skip("this torch does not say which it has")
    absent = [name for name in lacks if name in spec["features"]]
    expect(not absent, "its build asked for %s, which it lacks" % ", ".join(absent))
    return "it has %s" % (", ".join(has) or "none") + ("; not " + ", ".join(lacks) if lacks else "")


def check_matmul():
    expect_close(api("mm")(tensor(A), tensor(B)), A_TIMES_B)


def check_backward():
    x = api("autograd.Variable")(tensor(A), requires_grad=True)
    (x * x).sum().backward()
    expect_close(x.grad, [2.0, 4.0, 6.0, 8.0])


def check_convolution():
    convolve, variable = api("nn.functional.conv2d"), api("autograd.Variable")
    result = convolve(variable(tensor(IMAGE)), variable(tensor([[A]])))
    expect_close(result, [37.0, 47.0, 67.0, 77.0])


def check_svd():
    try:
        expect_close(api("svd")(tensor(A))[1], A_SINGULAR_VALUES)
    except RuntimeError as problem:
        is_absent = re.search("(?i)LAPACK library not found|with LAPACK", str(problem))
        if is_absent and not spec["lapack"]:
            raise Skip("it was built without LAPACK")
        raise


def check_numpy():
    if not spec["numpy"]:
        raise Skip("it was built without NumPy")
    import numpy

    back = api("from_numpy")(numpy.array(A, dtype="float32")).numpy()
    expect(back.tolist() == A, "an array came back as %s" % back.tolist())
    return "with NumPy " + numpy.__version__


def can_connect_to_self(host):
    listener = socket.socket()
    try:
        listener.bind((host, 0))
        listener.listen(1)
        socket.create_connection(listener.getsockname()).close()
    except socket.error:
        return False
    finally:
        listener.close()
    return True


def check_distributed():
    if not api("distributed.is_available")():
        raise Skip("it was built without torch.distributed")
    api("distributed.ProcessGroupGloo")
    # As under `unshare -n`, by which people prove that a build is offline.
    if not can_connect_to_self("127.0.0.1"):
        raise Skip("this machine's loopback interface is down")
    # These ignore GLOO_SOCKET_IFNAME, and crash on a name that does not resolve.
    uses_host_name = spec["version"].startswith(BEFORE_1_0)
    if uses_host_name and not can_connect_to_self(socket.gethostname()):
        raise Skip("this torch needs the machine's own name to resolve, and it does not")
    group, values = torch.distributed, tensor(A)
    meeting = os.path.abspath("meeting-%d" % os.getpid()).replace(os.sep, "/")
    meeting = "file:///" + meeting.lstrip("/")
    group.init_process_group("gloo", init_method=meeting, rank=0, world_size=1)
    group.broadcast(values, 0)
    group.destroy_process_group()
    expect_close(values, A)
    return "Gloo broadcast a tensor in a group of one"
