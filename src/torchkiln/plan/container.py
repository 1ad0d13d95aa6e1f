"""Whether a target is compiled in a container, and from which images."""

from torchkiln.catalog import images
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Container
from torchkiln.plan.version import base_version


def choose_container(config: Config, facts: Facts, cuda: str) -> Container | None:
    """None for the host builder."""
    build = config.build
    bases = (build.image,) if build.image else images.bases(base_version(config, facts), cuda)
    # A toolkit or a compiler that is named is one on this machine.
    names_tools = build.cuda_home or "CXX" in build.env
    can_serve = facts.machine.has_engine and bases and not names_tools
    if build.builder == "docker" or (build.builder == "auto" and (build.image or can_serve)):
        return Container(bases, config.docker, _proxies(config, facts))
    return None


def _proxies(config: Config, facts: Facts) -> dict[str, str]:
    inherited = {k: v for k, v in facts.machine.network_env.items() if k.lower().endswith("_proxy")}
    names = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
    return inherited | (dict.fromkeys(names, config.docker.proxy) if config.docker.proxy else {})
