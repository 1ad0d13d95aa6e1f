"""The part of preflight that asks whether the wheel will run on the cards and drivers meant."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from torchkiln.catalog import build as catalog
from torchkiln.catalog import cuda as cuda_catalog
from torchkiln.catalog import jetson, releases
from torchkiln.catalog.limits import library_floors
from torchkiln.model.arch import Arch, spell
from torchkiln.model.config import Config
from torchkiln.model.facts import Facts
from torchkiln.model.plan import Plan, Recipe
from torchkiln.model.results import Finding, error, info, warning
from torchkiln.model.target import numbers
from torchkiln.plan import limits
from torchkiln.plan.needs import Needs, by_distance, is_as_new, nearest_request
from torchkiln.plan.tree_checks import other_cudnn
from torchkiln.plan.version import base_version

_LIBRARY_NAMES = {"cudnn": "cuDNN", "nccl": "NCCL"}


class GpuChecks:
    def __init__(self, config: Config, facts: Facts, plan: Plan, needs: Needs) -> None:
        self._config = config
        self._facts = facts
        self._plan = plan
        self._needs = needs
        self._cuda = plan.target.cuda
        self._version = base_version(config, facts)
        self._limits = limits.of_tree(config, facts)
        self._toolkit = cuda_catalog.toolkits().get(self._cuda)

    def run(self) -> Iterator[Finding]:
        if self._plan.recipe:
            yield from self._architectures(self._plan.recipe)
            yield from self._size(self._plan.recipe)
        yield from self._drivers()
        yield from self._libraries()
        if self._plan.target.system == "linux":
            yield from self._triton()
        yield from self._jetson()
        if self._plan.target.platform == self._facts.machine.platform:
            yield from self._local_cards()

    def _nearest(self, needs: Needs) -> str:
        return nearest_request(needs, self._limits, self._version, self._cuda)

    def _served_cards(self) -> tuple[Arch, ...]:
        """Those asked for, unless they are refused: then notes on them would only mislead."""
        is_served = self._toolkit and self._needs.are_met(self._cuda, self._limits.certain)
        return self._needs.cards if is_served else ()

    def _architectures(self, recipe: Recipe) -> Iterator[Finding]:
        archs, local = self._plan.arch, recipe.toolkit
        if local and local.codes:
            lacking = [a for a in archs if f"sm_{a.major}{a.minor}" not in local.codes]
        elif self._toolkit:
            lacking = [arch for arch in archs if not self._toolkit.covers(arch)]
        else:
            yield warning(
                "cuda-unknown",
                f"CUDA {self._cuda} is not in the catalog, so the architectures, the compiler and "
                "the driver are not checked against it.",
                f"The nearest that is known is --cuda {by_distance(self._cuda)[0]}.",
            )
            return
        if lacking:
            *_, newest = cuda_catalog.toolkits().values()
            # The catalog's last toolkit may well know more than the catalog does.
            may_work = self._toolkit == newest and min(lacking) > max(newest.archs) and not local
            yield (warning if may_work else error)(
                "arch-not-in-toolkit",
                f"CUDA {self._cuda} {'may not' if may_work else 'cannot'} compile for "
                f"{spell(lacking)}.",
                self._nearest(
                    self._needs if self._needs.asked else replace(self._needs, codes=archs)
                ),
            )

    def _size(self, recipe: Recipe) -> Iterator[Finding]:
        count, most = len(self._plan.arch), catalog.most_archs()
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

    def _drivers(self) -> Iterator[Finding]:
        toolkit, held, local = self._toolkit, self._needs.driver, self._facts.machine.driver
        if not toolkit:
            return
        oldest = toolkit.driver_on(self._plan.target.system)
        needs = f"CUDA {self._cuda} needs driver {oldest}"
        if held and not is_as_new(held, oldest):
            message = f"{needs}, and the config holds the wheel to {held}."
            yield error("driver-too-old", message, self._nearest(self._needs))
        elif local and not is_as_new(local, oldest):
            message = f"{needs}, and this machine has {local}: the smoke test cannot use its GPU."
            yield warning(
                "driver-too-old", message, self._nearest(replace(self._needs, driver=local))
            )
        elif self._served_cards():
            yield info("driver-needed", f"The driver must be {self._plan.reasons['driver']}.")

    def _library_versions(self) -> dict[str, str | None]:
        """As far as they are known before a builder is prepared."""
        recipe, pins = self._plan.recipe, cuda_catalog.nvidia_wheels(self._version, self._cuda)
        versions: dict[str, str | None] = {}
        if pins and (not recipe or self._plan.packing.cuda_libs == "pip"):
            versions = {name: pins.version_of(name) for name in _LIBRARY_NAMES}
        elif recipe and recipe.toolkit:
            versions = {"cudnn": recipe.toolkit.cudnn_version}
        if recipe and "USE_CUDNN" not in recipe.features:
            versions.pop("cudnn", None)
        return versions

    def _libraries(self) -> Iterator[Finding]:
        asked, plan = self._needs.asked, self._plan
        for name, version in self._library_versions().items():
            floors = [f for f in library_floors(name) if numbers(version or "") >= numbers(f.since)]
            lacking = [arch for arch in asked or plan.arch if floors and arch < floors[0].oldest]
            if lacking:
                is_certain = asked and floors[0].is_certain
                is_pinned = not plan.recipe or plan.packing.cuda_libs == "pip"
                yield (error if is_certain else warning)(
                    "library-drops-gpu",
                    f"{_LIBRARY_NAMES[name]} {version} needs compute {floors[0].oldest}, so it "
                    f"{'will' if is_certain else 'may'} not run on {spell(lacking)}.",
                    "Use --route compile --cuda-libs bundle, with an older one."
                    if is_pinned
                    else other_cudnn(self._config, self._facts, plan),
                )

    def _triton(self) -> Iterator[Finding]:
        triton, oldest = releases.triton(self._version), library_floors("triton")[0].oldest
        if triton and (old := [card for card in self._served_cards() if card < oldest]):
            yield info(
                "library-drops-gpu",
                f"torch.compile will not work on {spell(old)}: {Requirement(triton).name} needs "
                f"compute {oldest}. The rest of PyTorch does without it.",
            )

    def _jetson(self) -> Iterator[Finding]:
        plan, is_board = self._plan, bool(self._facts.machine.l4t)
        named = [card for card in self._needs.cards if card.is_jetson]
        if plan.target.cpu != "aarch64":
            # On x86_64 a stray 8.7 in a long --arch is only wasted.
            if named:
                yield error(
                    "jetson-mismatch",
                    f"Compute {spell(named)} is a Jetson, which cannot run a "
                    f"{plan.target.platform} wheel.",
                    "Build for it on the board itself, and leave it out here.",
                )
            return
        boards = [a for a in (plan.arch if is_board else self._needs.asked) if a.is_jetson]
        if not boards or not jetson.has_own_libraries(self._cuda):
            return
        recipe, cuda_libs = plan.recipe, plan.packing.cuda_libs
        is_for_servers = cuda_libs == "pip" or bool(
            recipe and recipe.conda and recipe.conda.cuda_source == "conda-forge"
        )
        has_jetpacks = is_board and recipe and not recipe.container and not is_for_servers
        if cuda_libs != "system" and not has_jetpacks:
            # An image or a toolkit of the user's may be one for a Jetson.
            yield (error if is_for_servers and (named or is_board) else warning)(
                "jetson-mismatch",
                f"Compute {spell(boards)} is a Jetson, and NVIDIA's libraries for Arm servers, "
                f"which the wheel {'would' if is_for_servers else 'may'} use, have no code for it.",
                "Use --cuda-libs system, which leaves them to the board's JetPack.",
            )

    def _local_cards(self) -> Iterator[Finding]:
        plan = self._plan
        official = cuda_catalog.official_arch(self._version, self._cuda, plan.target.platform)
        archs = plan.arch if plan.recipe else official
        for card in self._facts.machine.gpus:
            if any(arch.runs_natively_on(card) for arch in archs):
                continue
            wider = replace(self._needs, cards=(*self._needs.cards, card))
            fix = "Add --gpu local. "
            if not self._toolkit or not wider.are_met(self._cuda, self._limits):
                fix += self._nearest(wider)
            if any(arch.compiles_just_in_time_for(card) for arch in archs):
                message = f"This machine's card (compute {card}) gets only PTX, so its first "
                message += ".cuda() will wait minutes for the driver to compile it"
                message += (
                    f", which takes driver {self._toolkit.ptx_driver}." if self._toolkit else "."
                )
                yield warning("gpu-ptx-only", message, fix.strip())
            else:
                message = f"The wheel will have no code for this machine's card (compute {card})."
                yield warning("gpu-not-covered", message, fix.strip())
