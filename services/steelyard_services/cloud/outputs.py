"""The cloud's use of torch: the starting model, its accuracy, and the files that users get."""

import logging
import time
from pathlib import Path

from steelyard.arrays import Float32
from steelyard.bundle import MODEL, REPORT, Bundle
from steelyard.files import replacing, write_file
from steelyard.learning import tasks
from steelyard.learning.modules import build_for_training
from steelyard.learning.parameters import layout_digest, read_parameters, write_parameters
from steelyard.learning.scores import Scores
from steelyard.report_page import MOST_ROUNDS, PAGE, render_page
from steelyard_services.cloud.history import Entry
from steelyard_services.cloud.machine import Cloud
from steelyard_services.cloud.report import build_report, write_report

_REFRESH_SECONDS = 30
# The report holds every round, so writing it after each would cost more and more. Each round, and
# each second, earns the writing of this many entries.
_ENTRIES_A_ROUND, _ENTRIES_A_SECOND = 64, 256

log = logging.getLogger(__name__)


class Outputs:
    def __init__(self, bundle: Bundle, out: Path) -> None:
        self._bundle, self._out = bundle, out
        self._task = tasks.open_task(bundle.federation, bundle.folder)
        self._test = tasks.public_test_rows(bundle.federation, bundle.folder)
        self._module = build_for_training(self._task)
        self.layout = layout_digest(self._module, self._task.meaning)
        self.widths = self._task.widths
        # Before round 1, so that a model that cannot be scored has cost nothing.
        self._start = tasks.evaluate(self._task, self._module, self._test)
        if self._test and not self._start:
            log.warning("the model's outputs do not fit the test rows' labels, so it gets no score")
        self._scores: Scores | None = None
        self._refresh_at = time.monotonic() + _REFRESH_SECONDS
        self._reported = 0, time.monotonic()
        """The rounds in the report on disk, and when it was written."""

    def starting_model(self) -> Float32:
        return read_parameters(self._module)

    def evaluate(self, model: Float32) -> Scores | None:
        if self._test is not None:
            write_parameters(self._module, model)
            self._scores = tasks.evaluate(self._task, self._module, self._test)
        return self._scores

    def publish_report(self, cloud: Cloud, status: str = "running") -> Entry:
        if cloud.history and not self._scores:
            self.evaluate(cloud.steering.server.result)
        result = self._scores.as_result(self._start) if self._scores else None
        run, rounds = cloud.journal.run, cloud.steering.schedule.rounds
        report = build_report(
            cloud.directory, cloud.history, cloud.participation, result, run, rounds, status
        )
        with replacing(self._out / REPORT) as file:
            write_report(file, report)
        self._reported = len(cloud.history), time.monotonic()
        return report

    def publish_progress(self, cloud: Cloud) -> None:
        """The report as often as it is earned, and the rest now and then."""
        now, (rounds, written_at) = time.monotonic(), self._reported
        unreported = len(cloud.history) - rounds
        earned = _ENTRIES_A_ROUND * unreported + _ENTRIES_A_SECOND * (now - written_at)
        if not unreported or earned < len(cloud.history):
            return
        if now < self._refresh_at:
            self.publish_report(cloud)
        else:
            self._publish_all(cloud, "running")

    def publish_all(self, cloud: Cloud) -> None:
        self._publish_all(cloud, "finished" if cloud.finished else "stopped")

    def _publish_all(self, cloud: Cloud, status: str) -> None:
        if cloud.history:
            write_parameters(self._module, cloud.steering.server.result)
            bundle = self._bundle
            tasks.save_model(bundle.federation, bundle.folder, self._module, self._out / MODEL)
        report = self.publish_report(cloud, status)
        write_file(
            self._out / PAGE, render_page(report, cloud.history.sample(MOST_ROUNDS)).encode()
        )
        self._refresh_at = time.monotonic() + _REFRESH_SECONDS
