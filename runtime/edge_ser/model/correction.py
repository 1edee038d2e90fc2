"""An adapted model's local correction, which `adaptation` fits."""

from collections.abc import Callable, Mapping

import numpy as np

from edge_ser.typing import Array, FloatArray


def add_local_correction(
    compute_logits: Callable[[FloatArray], FloatArray], weights: Mapping[str, Array]
) -> Callable[[FloatArray], FloatArray]:
    """Add gate(x) * sum_j coefficients_j * max(x . centre_j, 0)^2 / (|x|^2 + 1), if fitted."""
    if "centres" not in weights:
        return compute_logits
    centres, coefficients = weights["centres"].astype(np.float32), weights["centre_coefficients"]
    gate, gate_bias = weights["gate"], float(weights["gate_bias"])

    def compute_corrected_logits(scaled: FloatArray) -> FloatArray:
        logits = compute_logits(scaled)
        if (opening := min(float(scaled @ gate) + gate_bias, 1)) > 0:
            kernel = np.maximum(centres @ scaled, 0) ** 2
            logits += kernel @ coefficients * (opening / (scaled @ scaled + 1))
        return logits

    return compute_corrected_logits
