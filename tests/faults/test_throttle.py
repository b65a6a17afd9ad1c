import logging

from steelyard.runtime.throttle import BURST, SECONDS_PER_LINE, Throttle


def line(number):
    return logging.LogRecord("log", logging.WARNING, "file.py", number, "%s refuses", ("a",), None)


def test_a_flood_is_counted_and_silences_no_other_call():
    now = 0.0
    throttle = Throttle(lambda: now)
    assert sum(throttle.filter(line(1)) for _ in range(BURST + 7)) == BURST
    assert throttle.filter(line(2))
    now += SECONDS_PER_LINE
    assert throttle.filter(later := line(1))
    assert later.getMessage() == "a refuses (after 7 such lines not shown)"
    assert not throttle.filter(line(1))
