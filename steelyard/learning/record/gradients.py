"""Per-row gradients. The model only ever sees a batch of one row, so no layer can mix rows."""

import logging
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import grad, vmap

from steelyard.learning.parameters import spans, trainable
from steelyard.learning.record.pieces import Dense, Outer, Piece, widen
from steelyard.learning.record.probing import activations, made_up, outer_layers, run, watching
from steelyard.learning.task import Rows

Loss = Callable[[Tensor, Tensor], Tensor]
Named = dict[str, Tensor]

log = logging.getLogger(__name__)

# A batch stays near the processor's cache, unless so few rows would not repay a call's overhead.
_CACHED_VALUES, _MOST_ROWS = 2**21, 1024
_MOST_VALUES, _ENOUGH_ROWS = 2**25, 96


class Vectorised:
    """Many rows at once, by `torch.func.vmap`."""

    def __init__(self, module: nn.Module, loss: Loss, row: Tensor) -> None:
        self._module, self._loss = module, loss
        self._layers = outer_layers(module, row)
        self._spans = {id(parameter): span for _, parameter, span in spans(module)}
        factored = {id(p) for layer in self._layers.values() for p in layer.parameters()}
        self._dense = {name: p for name, p in trainable(module).items() if id(p) not in factored}
        values = activations(module, row) + sum(p.numel() for p in self._dense.values())
        cached = min(_MOST_ROWS, _CACHED_VALUES // values)
        self.batch = max(1, cached, min(_ENOUGH_ROWS, _MOST_VALUES // values))

    def __call__(self, inputs: Tensor, targets: Tensor) -> list[Piece]:
        dense = {name: parameter.detach() for name, parameter in self._dense.items()}
        nudges = {
            n: layer.weight.new_zeros(layer.out_features) for n, layer in self._layers.items()
        }
        per_row = vmap(
            grad(self._row_loss, argnums=(0, 1), has_aux=True),
            in_dims=(None, None, 0, 0),
            randomness="different",
        )
        with torch.no_grad(), warnings.catch_warnings():
            # torch warns of each operation that it runs row by row. That is only slower.
            warnings.filterwarnings("ignore", "There is a performance drop")
            (gradients, slopes), seen = per_row(dense, nudges, inputs, targets)
        pieces: list[Piece] = [
            Dense(self._spans[id(self._dense[name])], widen(gradient))
            for name, gradient in gradients.items()
        ]
        for name, layer in self._layers.items():
            slope = widen(slopes[name])
            pieces.append(Outer(self._spans[id(layer.weight)], slope, widen(seen[name])))
            if id(layer.bias) in self._spans:
                pieces.append(Dense(self._spans[id(layer.bias)], slope))
        return pieces

    def _row_loss(
        self, dense: Named, nudges: Named, row: Tensor, target: Tensor
    ) -> tuple[Tensor, Named]:
        """The gradient by a zero that is added to a layer's output is that by the output."""
        seen: Named = {}

        def nudge(name: str, _layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            seen[name] = inputs[0]
            return output + nudges[name]

        with watching(self._layers, nudge):
            outputs = run(self._module, row[None], dense)
        return self._loss(outputs, target[None]), seen


class RowByRow:
    """For models that `vmap` cannot run, such as those that branch on their input."""

    batch = 1

    def __init__(self, module: nn.Module, loss: Loss) -> None:
        self._module, self._loss = module, loss
        self._parameters = list(trainable(module).values())

    def __call__(self, inputs: Tensor, targets: Tensor) -> list[Piece]:
        loss = self._loss(run(self._module, inputs), targets)
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        flat = torch.cat([gradient.to_dense().reshape(1, -1) for gradient in gradients], dim=1)
        return [Dense(slice(None), widen(flat))]


RowGradients = Vectorised | RowByRow


def choose_gradients(module: nn.Module, loss: Loss, like: Rows) -> RowGradients:
    """The faster way that works on made-up rows.

    The two round differently. If a real row could cause a switch, it would move the others.
    """
    probe = made_up(like, 2)
    try:
        vectorised = Vectorised(module, loss, probe.inputs[0])
        vectorised(probe.inputs, probe.targets)
    except Exception as error:
        log.info("vmap cannot run this model, so its rows are taken one by one: %s", error)
        return RowByRow(module, loss)
    return vectorised
