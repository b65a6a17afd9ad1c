"""`kind: histogram`."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from steelyard.config.task import HistogramTask
from steelyard.config.topology import Topology
from steelyard.data.records import Examples
from steelyard.data.sealed_rows import SEALED_ROWS
from steelyard.planning.forecast import forecast
from steelyard.studies.histogram.bins import BinnedData
from steelyard.studies.histogram.counting import Counts, HistogramCoordinator, rows_per_step
from steelyard.studies.kind import Kind, Rehearsal


class Histogram(Kind):
    @cached_property
    def dataset(self) -> BinnedData:
        return BinnedData(self.federation, self.folder, cast(HistogramTask, self.federation.task))

    def length(self) -> int:
        return self.dataset.spans[-1].stop

    def advice(self, topology: Topology, length: int) -> Iterator[str]:
        variance = sum(pool.variance for pool in forecast(topology))
        stderr = math.sqrt(variance) * rows_per_step(self.dataset, topology.kinds[0])
        yield f"Each count will have a standard error of {stderr:,.1f} rows, if all take part."

    def contribution(self, silo: str, rows: Examples) -> Counts:
        return Counts(self.dataset, rows)

    def coordinator(self, topology: Topology) -> HistogramCoordinator:
        return HistogramCoordinator(topology, self.dataset)

    def rehearse(self, silos: Mapping[str, Examples]) -> Rehearsal:
        return Rehearsal(f"{self.length():,} counts, layout {self.dataset.meaning.hex()[:16]}")

    def bundle(self, cloud: Path, silos: list[Path]) -> dict[str, Any]:
        return {"prepared": SEALED_ROWS}

    @staticmethod
    def describe(result: Mapping[str, Any] | None) -> list[str]:
        if result is None:
            return ["nothing was released"]
        lines = ["counts of rows, each with its 95% interval"]
        for name, bins in result["columns"].items():
            width = max(len(found["bin"]) for found in bins)
            lines += [name] + [
                f"  {b['bin']:{width}}  {b['value']:>11,.0f}  ({b['low']:,.0f} to {b['high']:,.0f})"
                for b in bins
            ]
        return lines
