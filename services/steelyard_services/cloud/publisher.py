"""Writing the files that users get: the report, its page, and the study's own."""

import time
from pathlib import Path

from steelyard.core.files import replacing, write_file
from steelyard.membership.bundle import PAGE, REPORT, RESULTS
from steelyard.report.page import MOST_ROUNDS, render_page
from steelyard.report.wording import describe_cost
from steelyard.studies.kinds import findings_of
from steelyard_services.cloud.history import Entry
from steelyard_services.cloud.machine import Cloud
from steelyard_services.cloud.report import build_report, write_report

_REFRESH_SECONDS = 30
# The report holds every round, so writing it after each would cost more and more. Each round, and
# each second, earns the writing of this many entries.
_ENTRIES_A_ROUND, _ENTRIES_A_SECOND = 64, 256


class Publisher:
    def __init__(self, cloud: Cloud, out: Path, is_rehearsal: bool) -> None:
        self._cloud, self._out, self._is_rehearsal = cloud, out, is_rehearsal
        self._refresh_at = time.monotonic() + _REFRESH_SECONDS
        self._reported = 0, time.monotonic()
        """The rounds in the report on disk, and when it was written."""
        self._files: list[str] = []
        """The study's own, once they are written."""

    def publish_report(self, status: str = "running") -> Entry:
        cloud = self._cloud
        report = {"files": self._files, "rehearsal": self._is_rehearsal} | build_report(
            cloud.directory,
            cloud.history,
            cloud.participation,
            cloud.coordinator,
            cloud.study,
            cloud.journal.run,
            status,
        )
        with replacing(self._out / REPORT) as file:
            write_report(file, report)
        self._reported = len(cloud.history), time.monotonic()
        return report

    def publish_progress(self) -> None:
        """The report as often as it is earned, and the rest now and then."""
        now, (rounds, written_at) = time.monotonic(), self._reported
        unreported = len(self._cloud.history) - rounds
        earned = _ENTRIES_A_ROUND * unreported + _ENTRIES_A_SECOND * (now - written_at)
        if not unreported or earned < len(self._cloud.history):
            return
        if now < self._refresh_at:
            self.publish_report()
        else:
            self._publish_all("running")

    def publish_all(self) -> None:
        self._publish_all("finished" if self._cloud.finished else "stopped")

    def _publish_all(self, status: str) -> None:
        history = self._cloud.history
        if history:
            self._files = self._cloud.coordinator.save(self._out)
        report = self.publish_report(status)
        if findings := findings_of(report):
            write_file(self._out / RESULTS, findings.as_csv(describe_cost(report)))
        write_file(self._out / PAGE, render_page(report, history.sample(MOST_ROUNDS)).encode())
        self._refresh_at = time.monotonic() + _REFRESH_SECONDS
