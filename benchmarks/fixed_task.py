"""A task whose training only adds a fixed vector, as the peer's benchmark clients do."""

import functools
import os

import torch


class Vector(torch.nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.values = torch.nn.Parameter(torch.zeros(size))


def build() -> Vector:
    return Vector(int(os.environ["BENCHMARK_PARAMETERS"]))


@functools.cache
def _update(size: int) -> torch.Tensor:
    return torch.empty(size).uniform_(-1, 1)


def train(module: Vector, rows: object) -> None:
    module.values.data += _update(len(module.values))
