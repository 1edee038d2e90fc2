"""A model's output vector: its layout and its activations."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edge_ser.results import Prior
from edge_ser.typing import FloatArray


@dataclass(frozen=True)
class OutputLayout:
    """The parts of a vector of outputs or logits, as slices of its last axis.

    They are one value per label under the ordinary prior, the same under the even prior, and
    then one value per dimension (arousal, valence) that the model predicts.
    """

    label_count: int
    dimension_count: int = 0

    @cached_property
    def ordinary(self) -> slice:
        return slice(0, self.label_count)

    @cached_property
    def even(self) -> slice:
        return slice(self.ordinary.stop, self.ordinary.stop + self.label_count)

    @cached_property
    def priors(self) -> slice:
        """`ordinary` and `even` together."""
        return slice(0, self.even.stop)

    @cached_property
    def dimensions(self) -> slice:
        return slice(self.even.stop, self.size)

    @property
    def dimension_indices(self) -> range:
        return range(self.size)[self.dimensions]

    @property
    def size(self) -> int:
        return len(Prior) * self.label_count + self.dimension_count

    def get_prior_slice(self, prior: str) -> slice:
        return self.even if prior == Prior.EVEN else self.ordinary


def softmax(logits: FloatArray) -> FloatArray:
    """Return the softmax along the last axis."""
    exponentials = np.exp(logits - np.maximum.reduce(logits, -1, keepdims=True))
    probabilities: FloatArray = exponentials / np.add.reduce(exponentials, -1, keepdims=True)
    return probabilities


def apply_activations(logits: FloatArray, layout: OutputLayout) -> FloatArray:
    """Apply a softmax for each prior and clip the dimensions to [-1, 1], in place."""
    if layout.label_count:
        priors = logits[..., layout.priors]
        priors[:] = softmax(priors.reshape(-1, layout.label_count)).reshape(priors.shape)
    np.maximum(np.minimum(logits, 1, out=logits), -1, out=logits)
    return logits
