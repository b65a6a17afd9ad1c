"""Keeping a dialling member's log in step with the orders that it gets."""

import logging

from steelyard.core.query import RUN_BYTES
from steelyard.runtime.logs import Place
from steelyard.wire.links import Spoke
from steelyard.wire.streaming import Outbox
from steelyard.wire.v1.round_pb2 import Order

log = logging.getLogger(__name__)


class LoggingSpoke:
    """A spoke that passes everything on."""

    def __init__(self, spoke: Spoke, place: Place) -> None:
        self._spoke, self._place = spoke, place
        self._ended = False

    def connect(self, outbox: Outbox) -> None:
        self._spoke.connect(outbox)

    def obey(self, order: Order) -> None:
        place = self._place
        if order.HasField("query"):
            position = order.query.run[:RUN_BYTES], order.query.round
            if position != (place.run, place.round):
                (place.run, place.round), self._ended = position, False
                log.info("the round begins")
        elif order.HasField("finish") and not self._ended:
            self._ended = True
            log.info("the run has ended")
        self._spoke.obey(order)
