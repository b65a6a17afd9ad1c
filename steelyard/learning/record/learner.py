"""A silo's payload under `unit: record`."""

import inspect
import logging
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from steelyard.arrays import Float64
from steelyard.errors import InputError
from steelyard.federation import Federation
from steelyard.learning.calibration import CalibratedLoss
from steelyard.learning.parameters import count_parameters
from steelyard.learning.record.gradients import RowGradients, choose_gradients
from steelyard.learning.record.pieces import Gradients
from steelyard.learning.record.probing import (
    refuse_known_mixers,
    refuse_mixing,
    refusing_writes,
    run,
)
from steelyard.learning.record.sieve import Seats, Sieve
from steelyard.learning.task import Rows, Task
from steelyard.privacy.clipping import Clipping, Terms

log = logging.getLogger(__name__)

# |g - m|^2 is taken as |g|^2 - 2 <g, m> + |m|^2, which cancels where g is near m, and a lying
# cloud picks m. This share of |g|^2 + |m|^2 is added to it, and dwarfs its rounding error.
_DISTANCE_SLACK = 1e-8
# Each row keeps this far inside its bound, which covers rounding in the sums. The slack lets a term
# be 7,100 times its bound, so a batch of n rows errs by at most 7,100 n^2 / 2^53: see `MOST_ROWS`.
_SUM_MARGIN = 1 - 1e-4
_LEAST_SQUARE = 1e-40  # a gradient that is shorter still has no direction worth scaling up


class RecordLearner:
    """Sums the `Clipping` payloads of minus each row's gradient, over the declared row count.

    Replacing one row by anything moves the result by less than 2 / declared rows. A row that
    raises, or whose gradient is not finite, counts as a zero gradient. No state is kept, and the
    module runs in evaluation mode. It must be on the CPU, as must the rows.
    """

    def __init__(self, federation: Federation, task: Task, module: nn.Module) -> None:
        if task.train is not None:
            raise InputError(
                "task: under `unit: record` a round is one step on each row's gradient, so the "
                "task's own training step cannot run. Remove it, or set `privacy.unit: silo`."
            )
        refuse_known_mixers(module)
        self._module, self._calibrates = module.eval(), federation.calibrates
        self._loss = CalibratedLoss.of(federation) if self._calibrates else task.loss
        self._holders = [module]
        if isinstance(holder := inspect.unwrap(task.loss), nn.Module):
            self._loss = partial(run, holder.eval())
            self._holders.append(holder)
        self._clipping = Clipping.of(federation)
        self._parameters = count_parameters(module)
        self._by_shape: dict[object, RowGradients] = {}
        self.bad_rows = 0
        """How many counted as zero in the latest payload."""
        self.error: BaseException | None = None
        """What the last of them raised, if any did."""

    @property
    def cause(self) -> str:
        """Why rows counted as zero. It may quote them."""
        return repr(self.error) if self.error else "their gradient is not finite"

    def prepare(self, like: Rows) -> RowGradients:
        """Get ready for rows of this shape and type. Refuses a model that mixes them."""
        shape = like.inputs.shape[1:], like.inputs.dtype, like.targets.shape[1:], like.targets.dtype
        if shape not in self._by_shape:
            with refusing_writes(*self._holders):
                try:
                    refuse_mixing(self._module, like)
                except InputError:
                    raise
                except Exception as error:
                    log.warning("the model fails on made-up rows, so is unchecked: %s", error)
                gradients = choose_gradients(self._module, self._loss, like)
            self._by_shape[shape] = gradients
        return self._by_shape[shape]

    def payload(self, rows: Rows, declared_rows: int, terms: Terms) -> Float64:
        """At the module's current weights. Empty seats aside, `rows` may not pass the declared."""
        (payload,) = self.payloads([(rows, declared_rows, terms)])
        return payload

    def payloads(self, silos: Iterable[tuple[Rows, int, Terms]]) -> Iterator[Float64]:
        """`payload` for each, sharing made-up batches. The weights may not change meanwhile."""
        sieves: dict[RowGradients, Sieve] = {}
        for rows, declared_rows, terms in silos:
            if (gradients := self.prepare(rows)) not in sieves:
                sieves[gradients] = Sieve(gradients, rows)
            yield self._payload(sieves[gradients], rows, declared_rows, terms)

    def _payload(self, sieve: Sieve, rows: Rows, declared_rows: int, terms: Terms) -> Float64:
        payload = np.zeros(self._clipping.payload_size(self._parameters))
        # Gradients point against the update, so they are compared with minus the reference.
        centre = None
        if terms.reference is not None:
            centre = torch.from_numpy(np.negative(terms.reference, dtype=np.float64))
        batches = sieve.batches(rows, declared_rows)
        self.bad_rows = sum(self._add(payload, *batch, centre, terms) for batch in batches)
        self.error = sieve.error
        if self._clipping.share:
            # A row that was declared but is not there has no disagreement.
            payload[-1] -= (declared_rows - rows.count) * self._clipping.disagreement_scale
        payload *= _SUM_MARGIN / declared_rows
        return payload

    def _add(
        self,
        payload: Float64,
        gradients: Gradients | None,
        counted: Seats,
        centre: Tensor | None,
        terms: Terms,
    ) -> int:
        """Add one batch's payloads, and count its bad rows."""
        zeros, pieces = np.zeros(len(counted)), gradients.pieces if gradients else []
        with np.errstate(invalid="ignore"):  # infinity times zero
            squares = sum((piece.squares() for piece in pieces), zeros)
        bad = ~np.isfinite(squares) if pieces else counted
        if bad.any():
            squares[bad] = 0
            for piece in pieces:
                piece.erase(torch.from_numpy(bad))
        scales = np.ones(len(counted))
        if gradients and self._calibrates:
            scales = _scales(squares, gradients.error_lengths, terms.radius)
            squares *= scales**2
        norms = distances = np.sqrt(squares)
        if centre is not None:
            dots = sum((piece.dots(centre) for piece in pieces), zeros) * scales
            both = (squares + float(centre @ centre)) * (1 + _DISTANCE_SLACK)
            distances = np.sqrt(both - 2 * dots)

        clipping = self._clipping
        factors = clipping.body_factors(distances if clipping.centred else norms, terms)
        factors *= counted
        body = torch.from_numpy(payload[: self._parameters])
        for piece in pieces:
            body[piece.span] -= piece.weighted_sum(torch.from_numpy(factors * scales))
        if clipping.centred and centre is not None:
            body.add_(centre, alpha=factors.sum())
        if clipping.share:
            payload[-1] += clipping.disagreement_coordinates(distances, terms) @ counted
        return int(np.count_nonzero(bad & counted))


def _scales(squares: Float64, error_lengths: Tensor, radius: float) -> Float64:
    """What makes each gradient its error's share of the radius long. Always finite."""
    shares = error_lengths.double().nan_to_num(0).clamp(0, 1).numpy()
    scales: Float64 = radius * shares / np.sqrt(np.maximum(squares, _LEAST_SQUARE))
    return scales
