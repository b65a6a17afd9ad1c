"""Per-example gradients. A user's code only ever sees a batch of one row, so it cannot mix rows."""

import logging
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from steelyard.core.units import MOST_SEATS
from steelyard.core.vectors import Dense, Outer, Part
from steelyard.studies.train.model.heads import Head, as_head
from steelyard.studies.train.model.outputs import Loss
from steelyard.studies.train.model.parameters import count_parameters, spans, trainable
from steelyard.studies.train.per_example.kernels import mappable_kernels, product
from steelyard.studies.train.per_example.probing import activations, linear_products, made_up, run
from steelyard.studies.train.per_example.state import copies_of, run_apart, run_on
from steelyard.studies.train.per_example.vmap_safety import OperationWatch
from steelyard.studies.train.task import Rows

ByUse = dict[int, list[Tensor]]
"""By the `id` of a weight: a tensor for each product that it is in."""

log = logging.getLogger(__name__)

# A batch stays near the processor's cache, unless so few rows would not repay a call's overhead.
_CACHED_VALUES = 2**21
_MOST_VALUES, _ENOUGH_ROWS = 2**25, 64
# Each step of a recurrent layer is such a call, and keeps a few times the values of its product.
_ENOUGH_IN_A_STEP, _KEPT_BY_A_STEP = 2**17, 3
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

    filler_can_raise = False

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

    def __init__(self, module: nn.Module, loss: Loss, filler: Rows) -> None:
        watch, row = OperationWatch(module), filler.inputs[0]
        with mappable_kernels(), watch:
            RowByRow(module, loss, run)(filler.inputs.clone(), filler.targets.clone())
        if watch.unknown:
            raise ValueError(f"{', '.join(sorted(watch.unknown))} may not keep rows apart")
        self._module, self._loss, self.filler_can_raise = module, loss, watch.can_be_made_to_raise
        self._spans = {id(parameter): span for _, parameter, span in spans(module)}
        self._parameters = {id(p): p for p in trainable(module).values()}
        shapes, factored = linear_products(module, row)
        outer = {key for key in factored if sum(own[:-1].numel() for own in shapes[key]) == 1}
        # Autograd would write out a weight's whole gradient at every step of a recurrent layer.
        self._nudged = {
            key: own
            for key, own in shapes.items()
            if key in outer or (key in factored and len(own) > 1)
        }
        steps = [shape.numel() for own in shapes.values() if len(own) > 1 for shape in own]
        values = activations(module, row) + _KEPT_BY_A_STEP * sum(steps)
        values += sum(p.numel() for key, p in self._parameters.items() if key not in outer)
        enough = max(_ENOUGH_ROWS, _ENOUGH_IN_A_STEP * len(steps) // values)
        rows = max(1, _CACHED_VALUES // values, min(enough, _MOST_VALUES // values))
        self.batch = min(MOST_SEATS, rows)

    def __call__(self, inputs: Tensor, targets: Tensor) -> Gradients:
        with torch.no_grad():
            per_row = torch.vmap(self._of_row, randomness="different")
            factors, losses = per_row(inputs, targets)
        return Gradients([Piece(self._spans[key], own) for key, own in factors.items()], losses)

    def _of_row(self, row: Tensor, target: Tensor) -> tuple[dict[int, tuple[Tensor, ...]], Tensor]:
        dense = {key: p.detach() for key, p in self._parameters.items() if key not in self._nudged}
        nudges = {
            key: list(map(self._parameters[key].new_zeros(()).expand, shapes))
            for key, shapes in self._nudged.items()
        }
        loss, backward, seen = torch.func.vjp(  # type: ignore[misc]
            partial(self._row_loss, row, target), dense, nudges, has_aux=True
        )
        with mappable_kernels():
            gradients, slopes = backward(torch.ones_like(loss), retain_graph=False)
        factors = {key: (gradient,) for key, gradient in gradients.items()}
        return factors | {key: _weight_factors(slopes[key], seen[key]) for key in seen}, loss

    def _row_loss(
        self, row: Tensor, target: Tensor, dense: dict[int, Tensor], nudges: ByUse
    ) -> tuple[Tensor, ByUse]:
        """The gradient by a zero that is added to a product is that by the product."""
        fixed = {key: self._parameters[key].detach() for key in nudges}
        copies = copies_of(self._module, dense | fixed)
        keys = {id(copies[key]): key for key in nudges}
        seen: ByUse = {key: [] for key in nudges}

        def nudged(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
            result = product(inputs, weight, bias)
            if (key := keys.get(id(weight))) is None:
                return result
            seen[key].append(inputs)
            return result + nudges[key][len(seen[key]) - 1]

        with mappable_kernels(nudged):
            return self._loss(run_on(self._module, copies, row[None]), target[None]), seen


def _weight_factors(slopes: list[Tensor], seen: list[Tensor]) -> tuple[Tensor, ...]:
    left, right = (torch.cat(list(map(_as_matrix, own))) for own in (slopes, seen))
    return (left[0], right[0]) if len(left) == 1 else (left.T @ right,)


def _as_matrix(vectors: Tensor) -> Tensor:
    return vectors if vectors.ndim == 2 else vectors.reshape(-1, vectors.shape[-1])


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
        head, filler = as_head(module, loss, like), made_up(like, 1)
        fast = (
            ClosedForm(module, head, filler.inputs[0]) if head else Vectorised(module, loss, filler)
        )
        fast(probe.inputs.clone(), probe.targets.clone())
        _compare(fast, plain, probe, count_parameters(module))
    except Exception as error:
        log.info("vmap cannot run this model, so its rows are taken one by one: %s", error)
        return plain
    return fast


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
