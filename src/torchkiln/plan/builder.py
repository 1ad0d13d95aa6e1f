"""Which builder compiles a target."""

from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import BUILDERS, BuilderName
from torchkiln.model.target import CPU, Target
from torchkiln.plan import conda, container, era, foreign, host, windows


def choose_builder(config: Config, facts: Facts, target: Target) -> tuple[BuilderName, str]:
    """The builder, and the reason."""
    build = config.build
    if target.system != "linux":
        return "host", "the others are for Linux"
    if build.builder != "auto":
        return build.builder, "as asked"
    if build.image:
        return "docker", "an image was named"
    if build.cuda_home or "CXX" in build.env:
        return "host", "a toolkit or a compiler of this machine was named"
    if facts.machine.l4t:
        return "host", "a Jetson builds with its JetPack"
    passed_over: list[str] = []
    for name in BUILDERS[:-1]:
        why = obstacle(name, config, facts, target)
        if not why:
            return name, "; ".join(passed_over) or "the first choice"
        passed_over.append(f"not {name}, since {why}")
    return "host", "; ".join(passed_over)


def can_supply(config: Config, facts: Facts, target: Target) -> bool:
    """Whether the builder that would be chosen has the target's CUDA."""
    name = choose_builder(config, facts, target)[0]
    if name == "host":
        # A compiler that does not suit is for preflight to name.
        has_toolkit = bool(host.find_toolkit(config, facts.machine, target.cuda))
        return not target.has_cuda or has_toolkit or foreign.is_foreign(config, facts)
    return name == "docker" or not obstacle(name, config, facts, target)


def obstacle(name: BuilderName, config: Config, facts: Facts, target: Target) -> str | None:
    """Why a builder cannot serve the target, as far as that is known without trying."""
    if why := facts.ruled_out.get((name, None)) or facts.ruled_out.get((name, target.cuda)):
        return why
    if name != "host" and target.system != "linux":
        return "it is for Linux"
    if name == "docker":
        return container.obstacle(config, facts, target)
    if name == "conda":
        return conda.obstacle(config, facts, target)
    toolkit = host.find_toolkit(config, facts.machine, target.cuda)
    if target.has_cuda and not toolkit:
        return f"this machine has no CUDA {target.cuda} toolkit"
    if target.system == "windows":
        has_toolset = windows.find_toolset(config, facts, target.cuda)
        return None if has_toolset else "no MSVC toolset here suits it"
    compiler = host.find_compiler(facts.machine, toolkit, era.gcc_range(config, facts, CPU))
    return None if compiler and host.suits(compiler, toolkit) else "no compiler here suits it"
