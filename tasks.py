"""`invoke --list` shows these. A stage runs the earlier ones that are missing. Add yours below."""

from torchkiln.cli.tasks import (  # noqa: F401, I001
    plan,  # what build would do, and why
    clone,  # a URL, folder or archive becomes a commit in the mirror
    patch,  # your patches become commits on top of it
    sync_submodules,  # submodules are fetched, verified and patched
    tag,  # the result is tagged with the wheel's version
    image,  # the toolchain and the build's Python are made ready
    compile,  # PyTorch's own build runs, and gives a raw wheel
    repack,  # the wheel gets every library that it needs
    smoke,  # it is installed in a fresh environment and tried
    build,  # all of the above, or a graft where that will do
    fetch,  # all that a build needs, in one folder for --offline
    libtorch,  # the C++ distribution is cut from a wheel
    inspect,  # what a wheel holds, and which cards it runs on
    diff,  # how it differs from the official one
    validate,  # the release gate, for a folder of wheels
    publish,  # those that passed go into a package index
    diagnose,  # the first real error in a build's log
    doctor,  # what this machine can build
    status,  # the builds in the workspace, their stages and their disk use
    clean,  # frees that disk, and says what it costs
    init,  # another folder becomes a project like this one
    shell,  # a shell in the build's environment
)
