"""Where a target is compiled: the builder, its tools and its folders."""

from torchkiln.model.arch import Arch
from torchkiln.model.config import Config
from torchkiln.model.facts import Compiler, Facts, Toolkit
from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.plan import Recipe
from torchkiln.model.target import Target
from torchkiln.model.workspace import IN_CONTAINER, PYTHON_IN_CONTAINER, Places
from torchkiln.plan import era, host
from torchkiln.plan.container import choose_container

_IMAGE_TOOLKIT = "/usr/local/cuda"
_SYSTEM_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")


def can_supply(config: Config, facts: Facts, target: Target) -> bool:
    """Whether the builder that would be chosen has the target's CUDA."""
    cuda = target.cuda
    return bool(
        choose_container(config, facts, cuda) or host.find_toolkit(config, facts.machine, cuda)
    )


def choose_recipe(config: Config, facts: Facts, target: Target, archs: tuple[Arch, ...]) -> Recipe:
    workspace = facts.workspace
    container = choose_container(config, facts, target.cuda)
    toolkit = None if container else host.find_toolkit(config, facts.machine, target.cuda)
    compiler = None if container else host.find_compiler(facts.machine, toolkit)
    tools = _in_image(config, target) if container else _on_host(compiler, toolkit)
    settings = era.choose_settings(config, facts, target, archs, tools)
    features = era.planned_features(settings, target)
    requires = era.choose_requires(config, facts, target, "USE_MKL" in features)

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
        "MAX_JOBS": str(era.choose_jobs(config, facts, target)),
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
        command=era.choose_command(facts),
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


def _compiler_cache(ccache: str, seen: Places) -> dict[str, str]:
    return {
        **{f"CMAKE_{language}_COMPILER_LAUNCHER": ccache for language in ("C", "CXX", "CUDA")},
        "CCACHE_DIR": str(seen.compiler_cache),
        # Relative paths give hits in other trees, and keep the workspace's path out of binaries.
        "CCACHE_BASEDIR": str(seen.source),
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_MAXSIZE": "25G",
    }
