"""`kind: train`. Torch is imported late, as `plan` and `provision` can do without it."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from steelyard.config.task import HEADS, count_head_parameters
from steelyard.config.topology import Topology
from steelyard.core.errors import InputError
from steelyard.core.files import write_file
from steelyard.data.features.public_rows import TEST_ROWS
from steelyard.data.readers.npz import write_examples
from steelyard.data.records import Examples
from steelyard.data.user_code import gather_code, keep_workers_from_forking
from steelyard.membership.bundle import MODEL
from steelyard.planning.advice import size_warning
from steelyard.studies.coordinator import Coordinator
from steelyard.studies.kind import Kind, Rehearsal, TimedContribution
from steelyard.studies.score_names import describe_scores
from steelyard.studies.train.dataset import TrainingData, layer_widths

_PREPROCESSING = "preprocessing.json"


class Training(Kind):
    files = (MODEL,)

    @cached_property
    def dataset(self) -> TrainingData:
        dataset = TrainingData(self.federation, self.folder)
        if dataset.settings.functions:
            keep_workers_from_forking()
        return dataset

    def length(self) -> int:
        settings = self.dataset.settings
        if settings.model in HEADS:
            return count_head_parameters(layer_widths(settings, self.dataset.shared.preprocessing))
        from steelyard.studies.train.model.building import open_task
        from steelyard.studies.train.model.parameters import count_parameters

        return count_parameters(open_task(self.federation, self.folder).build())

    def advice(self, topology: Topology, length: int) -> Iterator[str]:
        return iter(())

    def warning(self, topology: Topology, length: int) -> str | None:
        return size_warning(topology, length)

    def contribution(self, silo: str, rows: Examples) -> TimedContribution:
        from steelyard.studies.train.contribution import training_contribution
        from steelyard.studies.train.model.building import open_task
        from steelyard.studies.train.task import Rows

        task = open_task(self.federation, self.dataset.folder)
        return training_contribution(self.federation, task, Rows.of(rows), silo)

    def coordinator(self, topology: Topology) -> Coordinator:
        from steelyard.studies.train.server.scoring import ScoringCoordinator

        return ScoringCoordinator(topology, self.folder)

    def rehearse(self, silos: Mapping[str, Examples]) -> Rehearsal:
        from steelyard.studies.train.model.building import open_task, public_test_rows
        from steelyard.studies.train.task import Rows
        from steelyard.studies.train.trial import try_task

        place = self.federation, self.dataset.folder
        rows = {name: Rows.of(examples) for name, examples in silos.items()}
        return try_task(self.federation, open_task(*place), rows, public_test_rows(*place))

    def silos_to_rehearse(self, counts: Mapping[str, int]) -> list[str]:
        settings, silos = self.dataset.settings, self.federation.silos
        if not (any(counts.values()) or (settings.train and not settings.data)):
            raise InputError(
                "regions: no silo has a usable row, so there is nothing to learn from."
            )
        # Where rows are hidden, each silo's own must be tried, to empty those that raise.
        by_rows = not self.federation.unit.is_whole_silo
        own = [name for name in counts if settings.functions and (silos[name].data or by_rows)]
        return list(dict.fromkeys([max(counts, key=counts.__getitem__), *own]))

    def bundle(self, cloud: Path, silos: list[Path]) -> dict[str, Any]:
        """Rows are sealed after preprocessing, so a bundle is small and needs no encoder."""
        preprocessing, test = self.dataset.shared.preprocessing, self.dataset.shared.test
        references, code = gather_code(self.dataset.settings.functions, self.folder)
        write_file(cloud / _PREPROCESSING, preprocessing.model_dump_json().encode())
        if test is None:
            (cloud / TEST_ROWS).unlink(missing_ok=True)
        else:
            write_examples(cloud / TEST_ROWS, test)
        for_silos = preprocessing.model_dump_json(exclude={"transform"}).encode()
        for folder in silos:
            write_file(folder / _PREPROCESSING, for_silos)
        for folder in cloud, *silos:
            for relative, source in code.items():
                write_file(folder / relative, source)
        return {"public": None, "test": None, "prepared": _PREPROCESSING} | references

    @staticmethod
    def describe(result: Mapping[str, Any] | None) -> list[str]:
        if result is None:
            return ["not scored. That takes rows in `task.test`, and outputs that fit them"]
        values, guess = {name: s["value"] for name, s in result["scores"].items()}, result["guess"]
        lines = [
            ", ".join(describe_scores(values, guess.get("accuracy"))) + " on the public test rows"
        ]
        if "mean_risk" in values:
            lines.append(
                f"mean risk {values['mean_risk']:.1%}, where the rate is {guess['mean_risk']:.1%}"
            )
        return [*lines, *result["warnings"]]
