"""The real state machines under seeded schedules of delay, loss, repeats, disorder and crashes."""
