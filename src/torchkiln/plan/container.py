"""The images that the docker builder may compile a target in."""

from torchkiln.catalog import images
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Container
from torchkiln.model.target import Target, numbers
from torchkiln.plan.version import base_version


def container_for(config: Config, facts: Facts, cuda: str) -> Container:
    named = config.build.image
    bases = (
        (named,) if named else _old_enough(config, images.bases(base_version(config, facts), cuda))
    )
    return Container(bases, config.docker, _proxies(config, facts))


def obstacle(config: Config, facts: Facts, target: Target) -> str | None:
    if not facts.machine.has_engine:
        return "no engine answers"
    if not container_for(config, facts, target.cuda).bases:
        return f"the catalog has no {wanted_image(config, target)}"
    return "it has no Python 2" if numbers(target.python) < (3,) else None


def wanted_image(config: Config, target: Target) -> str:
    variant = f"CUDA {target.cuda}" if target.has_cuda else "the CPU"
    limit = config.wheel.glibc
    return f"image for {variant}" + (f" with glibc {limit} or older" if limit else "")


def _old_enough(config: Config, bases: tuple[str, ...]) -> tuple[str, ...]:
    limit = config.wheel.glibc
    return tuple(
        base for base in bases if not limit or numbers(images.glibc(base) or "") <= numbers(limit)
    )


def _proxies(config: Config, facts: Facts) -> dict[str, str]:
    inherited = {k: v for k, v in facts.machine.network_env.items() if k.lower().endswith("_proxy")}
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    return inherited | (dict.fromkeys(names, config.docker.proxy) if config.docker.proxy else {})
