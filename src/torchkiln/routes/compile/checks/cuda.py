"""Whether the toolkit can compile and link what the plan asks of it."""

from collections.abc import Iterator
from dataclasses import replace

from torchkiln.builders.base import Recipe
from torchkiln.catalog import build as catalog
from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.model.arch import spell
from torchkiln.model.config import Config
from torchkiln.model.results import Finding, error, info, warning
from torchkiln.model.values import is_on
from torchkiln.packages.torch import limits
from torchkiln.packages.torch.needs import by_distance, nearest_request, needs_of
from torchkiln.routes.base import Plan


def cuda_checks(config: Config, plan: Plan, recipe: Recipe) -> Iterator[Finding]:
    version, cuda = plan.base_version, plan.target.cuda
    yield from architectures(config, plan, recipe)
    yield from _size(recipe)
    if plan.packing.cuda_libs == "pip" and not cuda_catalog.nvidia_wheels(version, cuda):
        message = f"The catalog has no nvidia-* wheels for CUDA {cuda}."
        yield error("cuda-wheels-unknown", message, "Use --cuda-libs bundle or system.")
    if plan.packing.cuda_libs == "static":
        yield from _static(version, plan, recipe)
    if "MAGMA_HOME" not in recipe.env and is_on(recipe.env.get("USE_MAGMA", "1")):
        yield info(
            "feature-unavailable",
            "MAGMA is not supplied, unlike in the official wheel. Some GPU solvers need it.",
            "Name a copy with --env MAGMA_HOME=...",
        )
    could_have = recipe.builder.has_cusparselt_on_request and catalog.has("cusparselt", version)
    if could_have and "USE_CUSPARSELT" not in recipe.settings:
        yield info(
            "feature-unavailable",
            "cuSPARSELt is left out, unlike in the official wheel. It speeds up 2:4 sparsity.",
            "Add it with --env USE_CUSPARSELT=1.",
        )


def architectures(config: Config, plan: Plan, recipe: Recipe) -> Iterator[Finding]:
    cuda, local = plan.target.cuda, recipe.builder.local_toolkit
    known = cuda_catalog.toolkits().get(cuda)
    if local and local.codes:
        lacking = [a for a in plan.arch if f"sm_{a.major}{a.minor}" not in local.codes]
    elif known:
        lacking = [arch for arch in plan.arch if not known.covers(arch)]
    else:
        yield warning(
            "cuda-unknown",
            f"CUDA {cuda} is not in the catalog, so the architectures, the compiler and the "
            "driver are not checked against it.",
            f"The nearest that is known is --cuda {by_distance(cuda)[0]}.",
        )
        return
    if not lacking:
        return
    *_, newest = cuda_catalog.toolkits().values()
    # The catalog's last toolkit may well know more than the catalog does.
    may_work = known == newest and min(lacking) > max(newest.archs) and not local
    needs = needs_of(config, plan.facts)
    if not needs.asked:
        needs = replace(needs, codes=plan.arch)
    yield (warning if may_work else error)(
        "arch-not-in-toolkit",
        f"CUDA {cuda} {'may not' if may_work else 'cannot'} compile for {spell(lacking)}.",
        nearest_request(needs, limits.of_tree(config, plan.facts), plan.base_version, cuda),
    )


def _size(recipe: Recipe) -> Iterator[Finding]:
    count, most = len(recipe.arch), catalog.most_archs()
    is_compressed = "compress-all" in recipe.settings.get("TORCH_NVCC_FLAGS", "")
    if count > (most if is_compressed else most // 2):
        yield warning(
            "arch-list-long",
            f"{'Code' if is_compressed else 'Uncompressed code'} for {count} architectures may "
            "make the CUDA library too large to link, which shows only hours in.",
            "Name only the cards that you have, with --gpu."
            if is_compressed
            else "Keep -Xfatbin -compress-all in TORCH_NVCC_FLAGS, or name fewer of them.",
        )


def _static(version: str, plan: Plan, recipe: Recipe) -> Iterator[Finding]:
    fix = "Use --cuda-libs bundle, which is as self-contained."
    if not catalog.has("static-cuda", version):
        message = f"PyTorch {version} has no way to link CUDA statically."
        yield error("static-limited", message, fix)
    elif not catalog.has("wholly-static-cuda", version):
        message = f"PyTorch {version} can link only some of CUDA's libraries statically."
        yield warning("static-limited", message, fix)
    elif "USE_CUDNN" in recipe.features and "USE_STATIC_CUDNN" not in recipe.settings:
        yield info(
            "static-limited",
            f"cuDNN stays a shared library, as in the official builds for CUDA {plan.target.cuda}.",
            "If yours has libcudnn_static.a, pass --env USE_STATIC_CUDNN=1.",
        )
