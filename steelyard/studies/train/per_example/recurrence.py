"""torch's recurrent kernels as plain steps. `vmap` cannot run the fused ones.

The equations are those in the documentation of `nn.LSTM`, `nn.GRU` and `nn.RNN`.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor

Linear = Callable[[Tensor, Tensor, Tensor | None], Tensor]
State = Sequence[Tensor]
"""The hidden vector and, in an LSTM, the cell."""
Step = Callable[[Tensor, Tensor, State], State]
"""Takes what the input adds to the gates, what the hidden vector adds, and the state."""


def _lstm(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    admit, keep, new, show = (from_input + from_hidden).chunk(4, -1)
    cell = keep.sigmoid() * state[1] + admit.sigmoid() * new.tanh()
    return show.sigmoid() * cell.tanh(), cell


def _gru(from_input: Tensor, from_hidden: Tensor, state: State) -> State:
    sizes = [2 * state[0].shape[-1], state[0].shape[-1]]
    gates, new = torch.split(from_input, sizes, -1)
    more, recalled = torch.split(from_hidden, sizes, -1)
    reset, keep = (gates + more).sigmoid().chunk(2, -1)
    new = (new + reset * recalled).tanh()
    return (new + keep * (state[0] - new),)


def _tanh(from_input: Tensor, from_hidden: Tensor, _state: State) -> State:
    return ((from_input + from_hidden).tanh(),)


def _relu(from_input: Tensor, from_hidden: Tensor, _state: State) -> State:
    return ((from_input + from_hidden).relu(),)


def _cell(
    step: Step,
    linear: Linear,
    inputs: Tensor,
    start: Tensor | State,
    input_weight: Tensor,
    hidden_weight: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> Tensor | State:
    state = (start,) if isinstance(start, Tensor) else start
    from_input = linear(inputs, input_weight, input_bias)
    state = step(from_input, linear(state[0], hidden_weight, hidden_bias), state)
    return state[0] if isinstance(start, Tensor) else state


def _layers(
    step: Step,
    linear: Linear,
    inputs: Tensor,
    start: Tensor | State,
    weights: Sequence[Tensor],
    has_biases: bool,
    depth: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> tuple[Tensor, ...]:
    """The last layer's hidden vector at each time, and then each part of the final states."""
    starts = [start] if isinstance(start, Tensor) else start
    states, left = zip(*(part.unbind() for part in starts), strict=True), iter(weights)
    directions, time = (1, -1) if is_bidirectional else (1,), int(is_batch_first)
    each, finals = len(weights) // (depth * len(directions)), []
    for layer in range(depth):
        inputs = torch.dropout(inputs, dropout, is_training and layer > 0)
        outputs = []
        for direction in directions:
            input_weight, hidden_weight, *others = islice(left, each)
            input_bias, hidden_bias = others[:2] if has_biases else (None, None)
            if has_biases and step is not _gru:  # then both are added once, and not at each step
                input_bias, hidden_bias = others[0] + others[1], None
            projection = others[-1] if len(others) % 2 else None
            state: State = next(states)
            hidden = []
            for from_input in linear(inputs, input_weight, input_bias).unbind(time)[::direction]:
                state = step(from_input, linear(state[0], hidden_weight, hidden_bias), state)
                if projection is not None:
                    state = linear(state[0], projection, None), state[1]
                hidden.append(state[0])
            outputs.append(torch.stack(hidden[::direction], time))
            finals.append(state)
        inputs = torch.cat(outputs, -1) if is_bidirectional else outputs[0]
    return inputs, *map(torch.stack, zip(*finals, strict=True))


_STEPS = {"lstm": _lstm, "gru": _gru, "rnn_tanh": _tanh, "rnn_relu": _relu}
_LAYERS = {getattr(torch, name): partial(_layers, step) for name, step in _STEPS.items()}
_CELLS = {getattr(torch, f"{name}_cell"): partial(_cell, step) for name, step in _STEPS.items()}


def unrolled(kernel: object, arguments: Sequence[Any]) -> Callable[..., Any] | None:
    """What takes a `Linear` and then the arguments, and gives what a recurrent kernel would."""
    # A packed sequence has its weights in that place. Its lengths would be the row's own.
    if kernel in _LAYERS and isinstance(arguments[3], bool):
        return _LAYERS[kernel]
    return _CELLS.get(kernel)
