"""Filtering a linear head on principal components, using only the noise that is known to be in it.

Noise is alike in every component's weights, while the signal tends to fall from the first
component to the last. How fast is estimated from the weights themselves (empirical Bayes), so a
flat spectrum is left as it is. This is post-processing, and costs no privacy.
"""

import numpy as np

from steelyard.core.arrays import Float32, Float64
from steelyard.studies.train.defaults import component_ranks

# The prior: component j's signal has `height * j^-slope` times the noise's variance, or, rarely,
# far more, so that a late component that stands out is kept.
_HEIGHTS = 2.0 ** np.arange(-2, 20)
_SLOPES = np.array([0, 0.5, 1, 1.5, 2, 3])
_EXCESSES = np.array([1, 30, 1000])
_EXCESS_ODDS = np.array([0.95, 0.04, 0.01])
_FAINT = 8.0
"""The whole signal's energy, over the noise's variance, under which the filter acts in full."""


def denoise_head(model: Float32, components: int, sigma: float) -> Float32:
    """`model` is the weights, output by output, then the biases, each with noise `sigma`."""
    outputs = len(model) // (components + 1)
    head = np.column_stack([model[:-outputs].reshape(outputs, -1), model[-outputs:]])
    head = head.astype(np.float64)
    if outputs > 1:
        head -= head.mean(axis=0)  # what all classes share changes no prediction
    freedom = max(1, outputs - 1)
    signal, odds = _posterior((head**2).sum(axis=0) / sigma**2, freedom)
    # A classifier ranks by weak components as well as strong ones, so once the signal as a whole
    # is clear, shrinking them costs more than their noise does.
    caution = min(1, _FAINT / (freedom * (odds * signal).sum())) ** 3 if outputs > 1 else 1
    head *= (odds * signal / (signal + caution)).sum(axis=(0, 1, 3))
    return np.concatenate([head[:, :-1].ravel(), head[:, -1]], dtype=np.float32)


def _posterior(energies: Float64, freedom: int) -> tuple[Float64, Float64]:
    """Signal variances and their probabilities, by height, slope, component and excess."""
    ranks = component_ranks(len(energies) - 1)
    signal = np.multiply.outer(np.multiply.outer(_HEIGHTS, ranks ** -_SLOPES[:, None]), _EXCESSES)
    fits = (
        np.log(_EXCESS_ODDS) - (energies[:, None] / (1 + signal) + freedom * np.log1p(signal)) / 2
    )
    by_component = np.logaddexp.reduce(fits, axis=3, keepdims=True)
    by_spectrum = by_component.sum(axis=2, keepdims=True)
    spectra = np.exp(by_spectrum - by_spectrum.max())
    return signal, np.exp(fits - by_component) * spectra / spectra.sum()
