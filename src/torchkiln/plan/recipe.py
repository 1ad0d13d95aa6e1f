"""How a target is compiled: the command, its variables and its packages."""

from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from torchkiln.catalog import build as catalog
from torchkiln.model.arch import Arch
from torchkiln.model.config import Config, is_on
from torchkiln.model.facts import Compiler, Facts, Toolkit
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.plan import Recipe
from torchkiln.model.target import Target
from torchkiln.model.workspace import IN_CONTAINER, PYTHON_IN_CONTAINER, Places
from torchkiln.plan import host
from torchkiln.plan.container import choose_container
from torchkiln.plan.version import base_version

_SETUP_COMMAND = ("setup.py", "bdist_wheel", "-d")
_BUILD_COMMAND = ("-m", "build", "--wheel", "--no-isolation", "--outdir")
_IMAGE_TOOLKIT = "/usr/local/cuda"
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def choose_recipe(config: Config, facts: Facts, target: Target, archs: tuple[Arch, ...]) -> Recipe:
    version, tree, workspace = base_version(config, facts), facts.source.tree, facts.workspace
    container = choose_container(config, facts, target.cuda)
    toolkit = None if container else host.find_toolkit(config, facts.machine, target.cuda)
    compiler = None if container else host.find_compiler(facts.machine, toolkit)
    tools = _in_image(config, target) if container else _on_host(compiler, toolkit)
    settings = _settings(config, facts, target, archs, tools)
    features = _features(settings, target)

    wanted = [*tree.build_requires, *catalog.requires(version, target.cuda)]
    wanted += catalog.mkl_requires(version) if "USE_MKL" in features else []
    wanted += [] if tree.has_setup_command else ["build"]
    requires = _merged(wanted, target)

    # Neither the patches nor the Python are in the tree's key: they share its objects.
    if container:
        image = [container.bases, container.settings.packages]
        environment = workspace.environment(fingerprint(target.python, requires, image))
        build_tree = workspace.tree(fingerprint(facts.source.commit, "docker", image, settings))
        seen = IN_CONTAINER
    else:
        versions = [tool and tool.version for tool in (compiler, toolkit)]
        environment = workspace.environment(fingerprint(target.python, requires))
        build_tree = workspace.tree(fingerprint(facts.source.commit, "host", versions, settings))
        seen = Places(build_tree.root, environment, workspace.compiler_cache)

    ccache = f"{PYTHON_IN_CONTAINER}/bin/ccache" if container else facts.machine.ccache
    surroundings = {
        "HOME": str(seen.home),
        "LC_CTYPE": "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "MAX_JOBS": str(config.build.jobs or _jobs(facts, version, target)),
        **(container.proxy_env if container else facts.machine.network_env),
        **(_compiler_cache(ccache, seen) if ccache else {}),
    }
    if "USE_MKL" in features:
        surroundings["CMAKE_INCLUDE_PATH"] = f"{seen.environment}/include"
        surroundings["CMAKE_LIBRARY_PATH"] = f"{seen.environment}/lib"
    surroundings = {name: text for name, text in surroundings.items() if name not in settings}

    folders = [f"{seen.environment}/bin", *config.build.env.get("PATH", "").split(":")]
    folders += [tools[name].rpartition("/")[0] for name in ("CUDACXX", "CXX") if name in tools]
    # In a container, the image's own PATH follows.
    folders += [] if container else [*facts.machine.tool_folders, *_SYSTEM_PATH]
    surroundings["PATH"] = ":".join(dict.fromkeys(filter(None, folders)))
    return Recipe(
        container=container,
        compiler=compiler,
        toolkit=toolkit,
        build_requires=requires,
        environment=environment,
        tree=build_tree,
        seen=seen,
        command=_SETUP_COMMAND if tree.has_setup_command else _BUILD_COMMAND,
        settings=settings,
        surroundings=surroundings,
        features=features,
    )


def _toolkit_at(home: object) -> dict[str, str]:
    # All three, or CMake finds another toolkit that the machine has.
    names = {"CUDA_HOME": "", "CUDA_TOOLKIT_ROOT_DIR": "", "CUDACXX": "/bin/nvcc"}
    return {name: f"{home}{rest}" for name, rest in names.items()}


def _on_host(compiler: Compiler | None, toolkit: Toolkit | None) -> dict[str, str]:
    tools = {"CC": compiler.cc, "CXX": compiler.cxx} if compiler else {}
    if toolkit:
        tools |= _toolkit_at(toolkit.home) | {"USE_CUDNN": str(int(toolkit.has_cudnn))}
        tools |= {"CUDAHOSTCXX": compiler.cxx} if compiler else {}
    return tools


def _in_image(config: Config, target: Target) -> dict[str, str]:
    if not target.has_cuda:
        return {}
    compiler = {"CUDAHOSTCXX": config.build.env["CXX"]} if "CXX" in config.build.env else {}
    return _toolkit_at(config.build.cuda_home or _IMAGE_TOOLKIT) | compiler


def _settings(
    config: Config, facts: Facts, target: Target, archs: tuple[Arch, ...], tools: dict[str, str]
) -> dict[str, str]:
    version = base_version(config, facts)
    asked_abi = config.build.cxx11_abi
    cxx11_abi = catalog.has_cxx11_abi(version) if asked_abi is None else asked_abi
    settings = catalog.variables(version, target.cuda)
    settings |= {"PYTORCH_BUILD_VERSION": version, "_GLIBCXX_USE_CXX11_ABI": str(int(cxx11_abi))}
    if facts.source.tree.can_use_mkl and target.cpu == "x86_64":
        settings["BLAS"] = "MKL"
    if target.has_cuda:
        settings |= {"TORCH_CUDA_ARCH_LIST": ";".join(map(str, archs)), "USE_CUDNN": "1"}
    settings |= tools | config.build.env
    if not cxx11_abi:
        # Older trees record the old ABI without telling the compiler, whose default is the new.
        flags = ["-D_GLIBCXX_USE_CXX11_ABI=0", settings.get("CXXFLAGS")]
        settings["CXXFLAGS"] = " ".join(filter(None, flags))
    return settings


def _features(settings: dict[str, str], target: Target) -> dict[str, str]:
    planned = {
        ("USE_NUMPY", "NumPy"): is_on(settings.get("USE_NUMPY", "1")),
        ("USE_CUDA", "CUDA"): target.has_cuda,
        ("USE_CUDNN", "cuDNN"): target.has_cuda and is_on(settings["USE_CUDNN"]),
        ("USE_MKL", "MKL"): settings.get("BLAS") == "MKL",
    }
    return dict(feature for feature, is_planned in planned.items() if is_planned)


def _merged(requirements: Iterable[str], target: Target) -> tuple[str, ...]:
    """One requirement per package: the pip of an old Python refuses two."""
    ranges: dict[str, SpecifierSet] = {}
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate(target.markers):
            name = canonicalize_name(requirement.name)
            ranges[name] = ranges.get(name, SpecifierSet()) & requirement.specifier
    return tuple(f"{name}{ranges[name]}" for name in sorted(ranges))


def _jobs(facts: Facts, version: str, target: Target) -> int:
    machine = facts.machine
    return max(1, min(machine.cores, machine.memory // catalog.job_memory(version, target.cuda)))


def _compiler_cache(ccache: str, seen: Places) -> dict[str, str]:
    return {
        **{f"CMAKE_{language}_COMPILER_LAUNCHER": ccache for language in ("C", "CXX", "CUDA")},
        "CCACHE_DIR": str(seen.compiler_cache),
        # Relative paths give hits in other trees, and keep the workspace's path out of binaries.
        "CCACHE_BASEDIR": str(seen.source),
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_MAXSIZE": "25G",
    }
