"""Writes a variant's profile, plan and report into its bundle."""

from collections.abc import Sequence
from pathlib import Path

from slicewright.pipeline.bundle.manifest import PLAN, PROFILE, REPORT, read_manifest
from slicewright.pipeline.planning.plan import Plan
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.planning.report.page import render_report
from slicewright.pipeline.runtime.loaded import LoadedBundle, LoadedVariant
from slicewright.targets.errors import SlicewrightError
from slicewright.targets.files import replace_files


def save(variant: LoadedVariant, profile: Profile, plan: Plan) -> None:
    replace_files(bundle_files(variant, profile, plan))
    vars(variant).update(plan=plan, profile=profile)  # replaces the cached properties


def update_bundle(bundle: LoadedBundle, results: Sequence[tuple[Profile, Plan]]) -> None:
    """Give a finished bundle new plans, by variant. Its code, weights and manifest stay as they are."""
    texts: dict[Path, str] = {}
    for variant, (profile, plan) in zip(bundle.variants, results, strict=True):
        _check_runnable(variant, plan)
        texts |= bundle_files(variant, profile, plan)
    if read_manifest(bundle.folder).files != bundle.manifest.files:
        raise SlicewrightError(f"{bundle.folder} was compiled again meanwhile, and is left as it is.")
    try:
        replace_files(texts)
    except OSError as error:
        raise SlicewrightError(
            f"Cannot update {bundle.folder}: {error.strerror}. It keeps its plan. Free some space, or copy "
            "it to a folder that you may write to."
        ) from error


def _check_runnable(variant: LoadedVariant, plan: Plan) -> None:
    """Refuses a plan that the code cannot run: the profile may have been edited or be another bundle's."""
    kinds = {p.name: p.kind for p in variant.processors if p.kind in variant.variant.programs}
    supported = {name: variant.record(kind).supported for name, kind in kinds.items()}
    routes = [plan.slices, *(other.slices for other in plan.by_size)]
    whole = all(sum(part.end - part.start for part in slices) == len(variant.units) for slices in routes)
    if not whole or not all(
        part.processor in supported and all(supported[part.processor][part.start : part.end])
        for slices in routes
        for part in slices
    ):
        raise SlicewrightError(
            f"{variant.path(PROFILE)} does not match the bundle's code. Run `slicewright profile` on it."
        )


def bundle_files(variant: LoadedVariant, profile: Profile, plan: Plan) -> dict[Path, str]:
    return {
        variant.path(PROFILE): profile.to_json(),
        variant.path(PLAN): plan.to_json(),
        variant.path(REPORT): render_report(profile, plan),
    }
