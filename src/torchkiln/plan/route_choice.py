"""Which route serves a target."""

from torchkiln.model.config import AUTO, Config
from torchkiln.model.facts import Facts
from torchkiln.model.target import Target
from torchkiln.routes.base import Route
from torchkiln.routes.table import ROUTES


def choose_route(config: Config, facts: Facts, target: Target) -> tuple[type[Route], str]:
    """The route, and the reason. If the one asked for cannot serve, preflight refuses the plan."""
    *earlier, last = ROUTES.values()
    asked = config.build.route
    reason = f"a {asked} was asked for"
    for route in earlier:
        if asked == route.name or (asked == AUTO and route.is_automatic):
            if not (obstacle := route.obstacle(config, facts, target)):
                return route, route.default_reason
            reason = obstacle
    return last, reason
