"""The audit of 60/20/8/4/4 silos at epsilon 1, for each schedule, unit and pooling."""

import argparse
import itertools
import time
from collections.abc import Iterator

from experiments.common import federation, print_table
from steelyard.audit.campaign import audit
from steelyard.config.topology import Topology


def results() -> Iterator[list[object]]:
    shape = federation(regions={"a": 60, "b": 20, "c": 8, "d": 4, "e": 4}, privacy={"epsilon": 1})
    shape = shape.with_silos(rows=dict.fromkeys(shape.silos, 1000))
    choices = ("constant", "channel"), ("silo", "record"), ("regions", "federation")
    for settings in itertools.product(*choices):
        privacy = dict(zip(("schedule", "unit", "pools"), settings, strict=True))
        start = time.process_time()
        result = audit(Topology(shape.changed(privacy=privacy)), dropout=0.1)
        bounds = [found.epsilon_lower_bound for found in (result.worst, *result.controls)]
        yield [*settings, result.worst.epsilon_claimed, *bounds, time.process_time() - start]


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    header = ["schedule", "unit", "pools", "claimed", "found", "unmasked", "literal", "CPU-s"]
    print_table(header, results())
