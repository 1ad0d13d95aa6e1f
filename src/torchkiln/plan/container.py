"""The images that the docker builder may compile a target in."""

from torchkiln.catalog import images
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Container
from torchkiln.model.target import Target, numbers
from torchkiln.plan.version import base_version


def container_for(config: Config, facts: Facts, cuda: str) -> Container:
    named = config.build.image
    bases = (named,) if named else images.bases(base_version(config, facts), cuda)
    return Container(bases, config.docker, _proxies(config, facts))


def obstacle(config: Config, facts: Facts, target: Target) -> str | None:
    if not facts.machine.has_engine:
        return "no engine answers"
    if not container_for(config, facts, target.cuda).bases:
        return f"the catalog has no image for CUDA {target.cuda}"
    return "it has no Python 2" if numbers(target.python) < (3,) else None


def _proxies(config: Config, facts: Facts) -> dict[str, str]:
    inherited = {k: v for k, v in facts.machine.network_env.items() if k.lower().endswith("_proxy")}
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    return inherited | (dict.fromkeys(names, config.docker.proxy) if config.docker.proxy else {})
