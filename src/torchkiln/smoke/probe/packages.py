"""What torchvision, torchaudio and other extensions compute. None of it downloads anything."""

import ctypes
import importlib
import io
import math
import os
import sys

import torch

from .common import Skip, expect, expect_close, flat, need_gpu, pattern, spec, tensor

# The second overlaps the first, and has the lower score.
BOXES = [[0.0, 0.0, 10.0, 10.0], [1.0, 1.0, 11.0, 11.0], [20.0, 20.0, 30.0, 30.0]]
SCORES = [0.9, 0.8, 0.7]
COLOUR = (200, 100, 50)


def since(*first):
    if tuple(spec["release"]) < first:
        raise Skip("it came with release " + ".".join(map(str, first)))


def check_import():
    expect(spec["modules"], "it has no module to import")
    try:
        modules = [importlib.import_module(name) for name in spec["modules"]]
    except Exception:
        # Many packages hide why their binary did not load. This raises the loader's own error.
        for path in spec["binaries"]:
            ctypes.CDLL(path)
        raise
    for path in filter(None, (getattr(module, "__file__", None) for module in modules)):
        inside = os.path.realpath(path).startswith(os.path.realpath(sys.prefix))
        expect(inside, "it was imported from " + path)
    return "%s, with torch %s" % (", ".join(spec["modules"]), torch.__version__)


def nms(device):
    from torchvision import ops

    kept = flat(ops.nms(tensor(BOXES).to(device), tensor(SCORES).to(device), 0.5))
    expect(kept == [0, 2], "nms kept the boxes %r instead of [0, 2]" % kept)


def roi_align(device):
    from torchvision import ops

    # On a plane, the mean of a bin is the value at its centre.
    plane = tensor([[[[x + 10.0 * y for x in range(8)] for y in range(8)]]]).to(device)
    plane.requires_grad_()
    bins = ops.roi_align(plane, tensor([[0.0, 1.0, 1.0, 5.0, 5.0]]).to(device), (2, 2), 1.0, 2)
    expect_close(bins, [22.0, 24.0, 42.0, 44.0])
    bins.sum().backward()
    expect_close(plane.grad.sum(), 4.0, what="the gradient")


def check_nms():
    since(0, 3)
    nms("cpu")


def check_roi_align():
    since(0, 3)
    roi_align("cpu")
    return "forward and backward"


def check_cuda_ops():
    since(0, 3)
    need_gpu()
    nms("cuda")
    roi_align("cuda")
    return "nms and roi_align"


def decode(kind, tolerance):
    """Pillow writes the file, and torchvision's own library reads it."""
    since(0, 8)
    if "TORCHVISION_USE_" + kind in spec["switched_off"]:
        raise Skip("it was built without " + kind)
    # Some official wheels, such as the early ones for aarch64, have no image library.
    names = [os.path.basename(path) for path in spec["binaries"]]
    if spec["is_official"] and not any(name.startswith("image") for name in names):
        raise Skip("the official wheel has no image decoders")
    import torchvision
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (16, 8), COLOUR).save(file, kind)
    data = torch.tensor(list(bytearray(file.getvalue())), dtype=torch.uint8)
    image = torchvision.io.decode_image(data)
    expect(tuple(image.shape) == (3, 8, 16), "the image has the shape %r" % (tuple(image.shape),))
    expect_close(image[:, 4, 8], list(COLOUR), tolerance)


def check_jpeg():
    decode("JPEG", 0.02)


def check_png():
    decode("PNG", 0)


def check_model():
    import torchvision

    with torch.no_grad():
        scores = torchvision.models.resnet18(num_classes=10).eval()(pattern(1, 3, 224, 224))
    expect(tuple(scores.shape) == (1, 10), "the result has the shape %r" % (tuple(scores.shape),))
    values = flat(scores)
    expect(not any(math.isnan(x) or math.isinf(x) for x in values), "the result is not finite")
    expect(len(set(values)) > 1, "all classes have one score")
    return "a forward pass of ResNet-18"


def tone(rate):
    return [math.sin(2 * math.pi * 440 * i / rate) for i in range(rate // 10)]


def check_resample():
    import torchaudio

    halved = torchaudio.transforms.Resample(16000, 8000)(tensor([tone(16000)]))
    # The filter runs out of samples at both ends.
    expect_close(halved[0, 100:-100], tone(8000)[100:-100], 0.02)


def lfilter(device):
    import torchaudio

    # Without this operator, it falls back to a loop in Python.
    expect(torch.ops.torchaudio._lfilter_core_loop, "its compiled loop is missing")
    rows = [1.0, 0.0, 0.0, 0.0], [1.0, -0.5], [1.0, 0.0]
    decay = torchaudio.functional.lfilter(*[tensor(row).to(device) for row in rows])
    expect_close(decay, [1.0, 0.5, 0.25, 0.125])


def check_lfilter():
    since(0, 9)
    lfilter("cpu")
    return "its compiled loop gives the right result"


def check_cuda_lfilter():
    since(2, 0)
    need_gpu()
    lfilter("cuda")
