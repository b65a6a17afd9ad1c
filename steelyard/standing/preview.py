"""What it does to a study's noise to go on without some silos. It takes public values only."""

import math
from collections.abc import Collection

from steelyard.config import Federation
from steelyard.config.topology import Topology
from steelyard.core.errors import InputError
from steelyard.data.records import quoted
from steelyard.standing.submission import Asked
from steelyard.studies.plan import make_plan
from steelyard.studies.results.findings import aligned


def preview(asked: Asked, silos: Collection[str]) -> str:
    federation, folder = asked.federation, asked.bundle.folder
    chosen = [name for name in federation.silos if name in silos]
    if not chosen:
        raise InputError(f"no silo has approved {quoted(asked.study.name)} yet.")
    fewer = _only(federation, set(chosen))
    lines = [f"{len(chosen):,} of {len(federation.silos):,} silos have approved"]
    if not federation.unit.is_whole_silo:
        share = Topology(fewer).slots / Topology(federation).slots
        lines[0] += f", with {share:.0%} of the {federation.privacy.count_key}"
    whole = make_plan(federation, folder)
    try:
        part = make_plan(fewer, folder)
    except InputError as error:
        return f"{lines[0]}. With them alone it would most likely fail: {error}"
    factor = math.sqrt(part.noise_variance / whole.noise_variance)
    lines[0] += f". With them alone, the noise in a mean is {factor:.3g} times as large."
    if rows := [
        [name, f"{whole.errors[name]:.2g}", f"{own:.2g}"] for name, own in part.errors.items()
    ]:
        lines.append(aligned([["95% error", "with all", "with these"], *rows], "<>>"))
    return "\n".join(lines)


def _only(federation: Federation, silos: Collection[str]) -> Federation:
    regions = {
        region: [federation.silos[name].model_dump(exclude_unset=True) for name in own]
        for region in federation.regions
        if (own := [name for name in federation.silo_names(region) if name in silos])
    }
    pools = federation.privacy.pools
    if not isinstance(pools, str):
        pools = tuple(filter(None, (tuple(r for r in group if r in regions) for group in pools)))
    return federation.changed(
        regions=regions, privacy={"pools": pools}, network={"aggregators": {}}
    )
