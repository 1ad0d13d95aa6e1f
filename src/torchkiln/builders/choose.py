"""The builder that a plan names."""

from torchkiln.builders.conda import CondaBuilder
from torchkiln.builders.host import HostBuilder
from torchkiln.builders.protocol import Builder
from torchkiln.model.plan import Plan, Recipe
from torchkiln.model.workspace import Workspace


def builder_for(plan: Plan, recipe: Recipe, workspace: Workspace) -> Builder:
    if recipe.conda:
        return CondaBuilder(plan, recipe, recipe.conda, workspace)
    if not recipe.container:
        return HostBuilder(plan, recipe, workspace)
    # Late: the SDK takes longer to import than a plan takes to make.
    from torchkiln.builders.docker import DockerBuilder

    return DockerBuilder(plan, recipe, recipe.container, workspace)
