"""Per-example gradients. A user's code only ever sees a batch of one row, so it cannot mix rows."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from steelyard.core.units import MOST_SEATS
from steelyard.core.vectors import Dense, Outer, Part
from steelyard.studies.train.model.heads import Head, as_head
from steelyard.studies.train.model.parameters import count_parameters, spans, trainable
from steelyard.studies.train.per_example.probing import (
    activations,
    made_up,
    outer_layers,
    run,
    watching,
)
from steelyard.studies.train.per_example.state import run_apart
from steelyard.studies.train.per_example.vmap_safety import OperationWatch
from steelyard.studies.train.task import Rows

Loss = Callable[[Tensor, Tensor], Tensor]
Named = dict[str, Tensor]

log = logging.getLogger(__name__)

# A batch stays near the processor's cache, unless so few rows would not repay a call's overhead.
_CACHED_VALUES = 2**21
_MOST_VALUES, _ENOUGH_ROWS = 2**25, 64
_CACHED_HEAD_VALUES, _ENOUGH_HEAD_ROWS = 2**19, 256


class Piece(NamedTuple):
    """One parameter's gradients, with a row for each example."""

    span: slice
    factors: tuple[Tensor, ...]
    """The gradients themselves. For a linear layer's weight, the gradients by its output and then
    its inputs, whose outer products are never formed."""

    def descent(self) -> Part:
        """Minus the gradients, which is the way that the model should go."""
        first, *second = (factor.detach().float().numpy() for factor in self.factors)
        return Outer(self.span, -first, *second) if second else Dense(self.span, -first)


class Gradients(NamedTuple):
    pieces: list[Piece]
    error_lengths: Tensor
    """Of each row, under a `CalibratedLoss`. Under any other loss they mean nothing."""


class ClosedForm:
    """For a built-in head, whose arithmetic is all ours."""

    def __init__(self, module: nn.Module, head: Head, row: Tensor) -> None:
        self._head = head
        _, self._weights, self._spans = zip(*spans(module), strict=True)
        values = row.numel() + sum(map(len, self._weights[1::2]))
        self.batch = min(MOST_SEATS, max(_ENOUGH_HEAD_ROWS, _CACHED_HEAD_VALUES // values))

    def __call__(self, inputs: Tensor, targets: Tensor) -> Gradients:
        with torch.no_grad():
            layers = self._head.backpropagate(self._weights, inputs, targets)
        pieces: list[Piece] = []
        for number, (slopes, seen) in enumerate(layers):
            weight, bias = self._spans[2 * number : 2 * number + 2]
            pieces += Piece(weight, (slopes.T, seen.T)), Piece(bias, (slopes.T,))
        return Gradients(pieces, slopes.square().sum(0).sqrt_())


class Vectorised:
    """Many rows at once, by `torch.vmap`.

    The backward pass is inside it too, and the weights are shared. Outside, torch picks some
    formulas by what the whole batch holds, and stacked tables let an index reach another row's.
    """

    def __init__(self, module: nn.Module, loss: Loss, row: Tensor) -> None:
        self._module, self._loss = module, loss
        self._layers = outer_layers(module, row)
        self._spans = {id(parameter): span for _, parameter, span in spans(module)}
        factored = {id(p) for layer in self._layers.values() for p in layer.parameters()}
        self._dense = {id(p): p for p in trainable(module).values() if id(p) not in factored}
        values = activations(module, row) + sum(p.numel() for p in self._dense.values())
        cached = min(MOST_SEATS, _CACHED_VALUES // values)
        self.batch = max(1, cached, min(_ENOUGH_ROWS, _MOST_VALUES // values))

    def __call__(self, inputs: Tensor, targets: Tensor) -> Gradients:
        dense = {key: parameter.detach() for key, parameter in self._dense.items()}
        nudges = {
            name: layer.weight.new_zeros(layer.out_features) for name, layer in self._layers.items()
        }
        per_row = torch.vmap(
            torch.func.grad_and_value(self._row_loss, argnums=(0, 1), has_aux=True),
            in_dims=(None, None, 0, 0),
            randomness="different",
        )
        with torch.no_grad(), mappable_kernels():
            (gradients, slopes), (losses, seen) = per_row(dense, nudges, inputs, targets)
        pieces = [Piece(self._spans[key], (gradients[key],)) for key in dense]
        for name, layer in self._layers.items():
            pieces.append(Piece(self._spans[id(layer.weight)], (slopes[name], seen[name])))
            if id(layer.bias) in self._spans:
                pieces.append(Piece(self._spans[id(layer.bias)], (slopes[name],)))
        return Gradients(pieces, losses)

    def _row_loss(
        self, dense: dict[int, Tensor], nudges: Named, row: Tensor, target: Tensor
    ) -> tuple[Tensor, Named]:
        """The gradient by a zero that is added to a layer's output is that by the output."""
        seen: Named = {}

        def nudge(name: str, _layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            seen[name] = inputs[0]
            return output + nudges[name]

        with watching(self._layers, nudge):
            outputs = run_apart(self._module, row[None], parameters=dense)
        return self._loss(outputs, target[None]), seen


@contextmanager
def mappable_kernels() -> Iterator[None]:
    """Attention as plain products: `vmap` runs fused kernels row by row, some with no gradient."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH), warnings.catch_warnings():
            # torch warns of each operation that it runs row by row. That is only slower.
            warnings.filterwarnings("ignore", "There is a performance drop")
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


class RowByRow:
    """For models that `vmap` cannot run, such as those that branch on their input."""

    batch = 1

    def __init__(
        self, module: nn.Module, loss: Loss, call: Callable[..., Tensor] = run_apart
    ) -> None:
        self._module, self._loss, self._call = module, loss, call
        self._parameters = list(trainable(module).values())

    def __call__(self, inputs: Tensor, targets: Tensor) -> Gradients:
        loss = self._loss(self._call(self._module, inputs), targets)
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        flat = torch.cat([gradient.to_dense().reshape(1, -1) for gradient in gradients], dim=1)
        # Of one type whichever way a row went, or joining the rows of a slot could fail.
        piece = Piece(slice(0, flat.shape[1]), (flat.detach().float(),))
        return Gradients([piece], loss.detach().float().reshape(1))


RowGradients = ClosedForm | Vectorised | RowByRow


def choose_gradients(module: nn.Module, loss: Loss, like: Rows) -> RowGradients:
    """The fastest safe way that agrees with plain autograd on a made-up row.

    They round differently. If a real row could cause a switch, it would move the others.
    """
    probe, plain = made_up(like, 2), RowByRow(module, loss)
    try:
        head, row = as_head(module, loss, like), probe.inputs[0]
        if not head:
            _refuse_unknown_operations(module, RowByRow(module, loss, run), probe)
        fast = ClosedForm(module, head, row) if head else Vectorised(module, loss, row)
        fast(probe.inputs.clone(), probe.targets.clone())
        _compare(fast, plain, probe, count_parameters(module))
    except Exception as error:
        log.info("vmap cannot run this model, so its rows are taken one by one: %s", error)
        return plain
    return fast


def _refuse_unknown_operations(module: nn.Module, plain: RowByRow, probe: Rows) -> None:
    watch = OperationWatch(module)
    with mappable_kernels(), watch:
        plain(probe.inputs[:1].clone(), probe.targets[:1].clone())
    if watch.unknown:
        raise ValueError(f"{', '.join(sorted(watch.unknown))} may not keep rows apart")


def _compare(fast: RowGradients, plain: RowByRow, probe: Rows, parameters: int) -> None:
    """The faster ways can silently leave out a backward hook."""
    direction = np.random.default_rng(0).standard_normal(parameters)
    found = []
    for way in fast, plain:
        with torch.random.fork_rng(devices=[]):
            found.append(way(probe.inputs[:1].clone(), probe.targets[:1].clone()).pieces)
    pieces, (wanted,) = ([piece.descent() for piece in own] for own in found)
    gap = sum(piece.dots(direction)[0] for piece in pieces) - wanted.dots(direction)[0]
    if abs(gap) > 0.01 * wanted.squares()[0] ** 0.5:
        raise ValueError("its gradients differ from those of plain autograd")
