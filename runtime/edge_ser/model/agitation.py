"""The agitation scale that ranks calls: arousal minus valence, from 0 (happy) to 1 (angry)."""

from edge_ser.results import CIRCUMPLEX_COORDINATES, Prediction

_HAPPY_DIFFERENCE, _ANGRY_DIFFERENCE = (
    CIRCUMPLEX_COORDINATES[label][0] - CIRCUMPLEX_COORDINATES[label][1]
    for label in ("happy", "angry")
)
_AGITATION_RANGE = _ANGRY_DIFFERENCE - _HAPPY_DIFFERENCE
NEUTRAL_AGITATION = -_HAPPY_DIFFERENCE / _AGITATION_RANGE
# Without a site baseline, a call is worth hearing from a quarter of the way from neutral to angry.
PRIORITY_THRESHOLD = round(NEUTRAL_AGITATION + (1 - NEUTRAL_AGITATION) / 4, 2)


def scale_agitation(arousal: float, valence: float) -> float:
    return min(max((arousal - valence - _HAPPY_DIFFERENCE) / _AGITATION_RANGE, 0), 1)


def compute_agitation(prediction: Prediction) -> float:
    """Return the prediction's agitation. A dimension that the model lacks counts as 0."""
    return scale_agitation(prediction.arousal or 0, prediction.valence or 0)
