"""The cloud's use of torch: the starting model, its accuracy, and the files that users get."""

import time
from pathlib import Path

from steelyard.arrays import Float32
from steelyard.bundle import MODEL, REPORT, Bundle
from steelyard.files import replacing, write_file
from steelyard.learning import tasks
from steelyard.learning.modules import build_for_training
from steelyard.learning.parameters import layout_digest, read_parameters, write_parameters
from steelyard.report_page import PAGE, render_page
from steelyard_services.cloud.machine import Cloud
from steelyard_services.cloud.report import Entry, build_report, write_report

_REFRESH_SECONDS = 30


class Outputs:
    def __init__(self, bundle: Bundle, out: Path) -> None:
        self._bundle, self._out = bundle, out
        self._task = tasks.open_task(bundle.federation, bundle.folder)
        self._test = tasks.public_test_rows(bundle.federation, bundle.folder)
        self._module = build_for_training(self._task)
        self.layout = layout_digest(self._module, self._task.meaning)
        self.widths = self._task.widths
        self._refresh_at = time.monotonic() + _REFRESH_SECONDS

    def starting_model(self) -> Float32:
        return read_parameters(self._module)

    def evaluate(self, model: Float32) -> float | None:
        if self._test is None:
            return None
        write_parameters(self._module, model)
        return tasks.evaluate(self._task, self._module, self._test)

    def publish_report(self, cloud: Cloud, status: str = "running") -> Entry:
        run, rounds = cloud.journal.run, cloud.steering.schedule.rounds
        report = build_report(cloud.directory, cloud.history, run, rounds, status)
        with replacing(self._out / REPORT) as file:
            write_report(file, report)
        return report

    def publish_round(self, cloud: Cloud) -> None:
        """The report after every round, and the rest now and then: the checkpoint holds it all."""
        if time.monotonic() < self._refresh_at:
            self.publish_report(cloud)
        else:
            self._publish_all(cloud, "running")

    def publish_all(self, cloud: Cloud) -> None:
        self._publish_all(cloud, "finished" if cloud.finished else "stopped")

    def _publish_all(self, cloud: Cloud, status: str) -> None:
        if cloud.history.lines:
            write_parameters(self._module, cloud.steering.server.result)
            bundle = self._bundle
            tasks.save_model(bundle.federation, bundle.folder, self._module, self._out / MODEL)
        report = self.publish_report(cloud, status)
        write_file(self._out / PAGE, render_page(report).encode())
        self._refresh_at = time.monotonic() + _REFRESH_SECONDS
