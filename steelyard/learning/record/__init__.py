"""Payloads under `unit: record`: every row's gradient is clipped on its own."""

from steelyard.learning.record.learner import RecordLearner

__all__ = ["RecordLearner"]
