"""Every route, in the order in which `auto` tries them. The last can serve any target."""

from torchkiln.routes.base import Route
from torchkiln.routes.compile.route import CompileRoute
from torchkiln.routes.graft.route import GraftRoute
from torchkiln.routes.splice.route import SpliceRoute

ROUTES: dict[str, type[Route]] = {
    route.name: route for route in (GraftRoute, SpliceRoute, CompileRoute)
}
# A package is compiled with the tools that this route has, or would have, for its torch.
FROM_SOURCE = CompileRoute
# The last route serves everything, and so refuses nothing.
REFUSAL_IDS = tuple(route.refusal_id for route in list(ROUTES.values())[:-1])
