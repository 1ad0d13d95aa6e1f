"""What a graft tries before its plan is final."""

from torchkiln.model.results import Finding
from torchkiln.packages.download import Downloads
from torchkiln.packages.torch.wheel import TorchWheel
from torchkiln.packages.wheel import reading_wheels
from torchkiln.routes.base import Plan
from torchkiln.source.assemble import mirror_at_hand
from torchkiln.source.git.repository import Repository
from torchkiln.source.patches.overlay import patch_wheel, try_on_tree
from torchkiln.support import files, offline
from torchkiln.support.errors import Refusal


def try_patches(plan: Plan) -> tuple[Finding, ...]:
    """On the wheel or else on the tree, if one is at hand: a plan downloads nothing."""
    facts, release = plan.facts, plan.facts.source.release
    assert release
    base, downloads = facts.base_wheel, Downloads(facts.workspace.downloads)
    # Preflight refuses another release's wheel, and misfits on it would only mislead.
    if base and base.release != release:
        return ()
    wheel = base.path if base else None
    if not wheel and not offline.being_read() and downloads.has_official(release, plan.target):
        wheel = downloads.official(release, plan.target)
    try:
        with files.scratch(facts.workspace.scratch) as scratch, reading_wheels():
            if wheel:
                findings = patch_wheel(TorchWheel(wheel), facts.patches, scratch)[1]
                return tuple(each for each in findings if each.id == "patch-undefined-name")
            if mirror := mirror_at_hand(facts):
                try_on_tree(Repository(mirror), facts.source.commit, facts.patches, scratch)
    except Refusal as misfit:
        return misfit.findings
    return ()
