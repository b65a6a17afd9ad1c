"""Small models with the features that trip up federated training."""

import torch
from torch import nn

from steelyard.studies.train.task import Rows, Task


def blobs(count, seed=0):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(2, (count,), generator=generator)
    return Rows(torch.randn(count, 4, generator=generator) + 2 * labels[:, None] - 1, labels)


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.register_buffer("calls", torch.tensor(0))
        self.register_buffer("order", torch.tensor([3, 2, 1, 0]))

    def forward(self, inputs):
        if self.training:
            self.calls += 1
        return super().forward(inputs[:, self.order])


class Tempered(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)
        self.temperature = nn.Parameter(torch.tensor(1.0))
        self.unused = nn.Parameter(torch.ones(3))

    def forward(self, inputs):
        return super().forward(inputs) * self.temperature


class Branching(nn.Linear):
    """Its control flow depends on the data, so it cannot be batched."""

    def forward(self, inputs):
        return super().forward(inputs if inputs.isfinite().all() else inputs.nan_to_num())


def tied():
    first, second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
    second.weight = first.weight
    return nn.Sequential(first, nn.Tanh(), second, nn.Linear(4, 2))


def pretrained_batch_norm():
    norm = nn.BatchNorm1d(4)
    norm(blobs(50, seed=1).inputs)
    return nn.Sequential(norm, nn.Linear(4, 2))


def seeded(build):
    def built():
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return build()

    return Task(built)


MODELS = {
    "linear": seeded(lambda: nn.Linear(4, 2)),
    "mlp": seeded(lambda: nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))),
    "frozen": seeded(lambda: nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 2))),
    "float16": seeded(lambda: nn.Linear(4, 2).half()),
    "bfloat16": seeded(lambda: nn.Linear(4, 2).bfloat16()),
    "float64": seeded(lambda: nn.Linear(4, 2).double()),
    "integer buffers": seeded(Counting),
    "scalar and unused parameters": seeded(Tempered),
    "branching": seeded(lambda: Branching(4, 2)),
    "tied": seeded(tied),
    "one layer twice": seeded(
        lambda: nn.Sequential(*[nn.Linear(4, 4), nn.Tanh()] * 2, nn.Linear(4, 2))
    ),
    "pretrained batch norm": seeded(pretrained_batch_norm),
}
