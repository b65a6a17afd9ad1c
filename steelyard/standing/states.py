"""The life of a study, in the words that users see."""

from steelyard.wire.v1 import desk_pb2
from steelyard.wire.v1.desk_pb2 import State

ASKED, APPROVED = desk_pb2.STATE_ASKED, desk_pb2.STATE_APPROVED
DECLINED, WITHDRAWN = desk_pb2.STATE_DECLINED, desk_pb2.STATE_WITHDRAWN
RUNNING, DONE = desk_pb2.STATE_RUNNING, desk_pb2.STATE_DONE
FAILED, CANCELLED = desk_pb2.STATE_FAILED, desk_pb2.STATE_CANCELLED

OPEN = ASKED, APPROVED, RUNNING
ANSWERS = APPROVED, DECLINED, WITHDRAWN
WORDS = {number: name.removeprefix("STATE_").lower() for name, number in State.items()}
