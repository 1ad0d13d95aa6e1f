"""Usage: python -m probe SPEC RESULTS CHECK...

One JSON line per check is appended to RESULTS as soon as it is known, so that the caller can tell
which check a crash belongs to, and go on with the next.
"""

import json
import os
import sys
import traceback

from .common import NoGpu, Retry, Skip, details, mapped, spec


def find(name):
    # Here, so that a torch that does not import fails a check.
    from . import compiled, cpu, cpu_math, gpu, libraries, packages, splice

    functions = [vars(module) for module in (compiled, cpu, cpu_math, gpu, libraries, splice)]
    if "modules" in spec:
        functions = [vars(packages)]
    name = "check_" + name.replace("-", "_")
    return next(each[name] for each in functions if name in each)


def outcome(name):
    try:
        return "passed", find(name)() or "the result is right"
    except Skip as skip:
        return "failed" if isinstance(skip, NoGpu) and spec["require_gpu"] else "skipped", str(skip)
    except Retry as retry:
        details.update(retry_with=retry.env, is_last=True)
        return "failed", "torch sees other GPUs than CUDA_VISIBLE_DEVICES names"
    except Exception:
        # After most errors on a GPU, every later call of the process fails too.
        if name == "import" or name.startswith("cuda-"):
            details["is_last"] = True
        lines = traceback.format_exception_only(*sys.exc_info()[:2])
        text = "".join(lines).replace("AssertionError: ", "").strip()
        # The cause may come last: NVRTC's error follows a kernel's whole source.
        return "failed", text if len(text) <= 1000 else text[:500] + " ... " + text[-500:]


def main(spec_file, results_file, *names):
    with open(spec_file) as file:
        spec.update(json.load(file))
    for name in names:
        details.clear()
        status, reason = outcome(name)
        details["mapped"] = mapped()
        row = {"id": name, "status": status, "reason": reason, "details": details}
        with open(results_file, "a") as results:
            results.write(json.dumps(row) + "\n")
        if details.get("is_last"):
            os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
