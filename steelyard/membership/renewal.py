"""A running member's certificate: warning of its end, and taking up a renewed one."""

import datetime
import logging
import time

from steelyard.core.errors import SteelyardError
from steelyard.membership.bundle import AUTHORITY, CERTIFICATE, TLS_KEY, Bundle
from steelyard.wire.certificates import Credentials

NOTICE = datetime.timedelta(days=30)
_LOOK_SECONDS = 2
_REMINDER_SECONDS, _COMPLAINT_SECONDS = 86_400, 60

log = logging.getLogger(__name__)


class Renewal:
    """Links that are up stay up. Each new handshake uses `credentials` as they are then."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._member = bundle, bundle.holder
        self._stamps = self._read_stamps()
        self._take(bundle)
        self._next_look = self._next_reminder = self._next_complaint = 0.0

    def credentials(self) -> Credentials:
        return self._credentials

    def tend(self) -> None:
        """Call this often."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + _LOOK_SECONDS
        if (stamps := self._read_stamps()) != self._stamps:
            self._stamps = stamps
            self._reload()
        path = self._bundle.folder / CERTIFICATE
        left = self.expiry - datetime.datetime.now(datetime.UTC)
        cure = "Renew it with `steelyard certify` and copy it in; no restart is needed"
        if left.total_seconds() < 0 and now >= self._next_complaint:
            self._next_complaint = now + _COMPLAINT_SECONDS
            log.error("%s: the certificate has expired, so no new link can be made. %s", path, cure)
        elif datetime.timedelta(0) <= left < NOTICE and now >= self._next_reminder:
            self._next_reminder = now + _REMINDER_SECONDS
            log.warning("%s: the certificate expires at %s. %s", path, self._end, cure)

    @property
    def _end(self) -> str:
        return f"{self.expiry:%Y-%m-%d %R} UTC"

    def _reload(self) -> None:
        renewed = Bundle(self._bundle.folder)
        try:
            if (holder := renewed.holder) != self._member:
                raise SteelyardError(f"{renewed.folder / CERTIFICATE}: it is that of {holder}.")
            self._take(renewed)
        except SteelyardError as error:
            log.warning("keeps the certificate that it has, as the new one is unusable: %s", error)
        else:
            log.info("took up a renewed certificate, which lasts until %s", self._end)

    def _take(self, bundle: Bundle) -> None:
        self._credentials, self.expiry = bundle.credentials, bundle.expiry
        self._next_reminder = self._next_complaint = 0.0

    def _read_stamps(self) -> list[tuple[int, int]]:
        paths = (self._bundle.folder / name for name in (AUTHORITY, CERTIFICATE, TLS_KEY))
        try:
            return [(found.st_ino, found.st_ctime_ns) for found in (path.stat() for path in paths)]
        except OSError:
            return []  # one is being replaced
