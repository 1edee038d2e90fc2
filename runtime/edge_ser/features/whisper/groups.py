"""Hidden states of Whisper's encoder, mean-pooled over time, with one group per layer.

Depth 0 is the convolutional stem. Layers past the deepest selected group never run. The last layers
and standard deviations are omitted: they identify the corpus, and lower cross-corpus accuracy.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

from edge_ser.dsp.segment import Segment
from edge_ser.features.group import FeatureGroup
from edge_ser.features.whisper.checkpoints import SMALL, SMALL4, TINY, Checkpoint
from edge_ser.features.whisper.encoder import EncoderPass, compute_log_mel, normalise_frames
from edge_ser.typing import FloatArray

SPEECH_RMS = 0.05  # -26 dBFS, the nominal level of telephone speech


def compute_encoder_input(segment: Segment) -> FloatArray:
    return compute_log_mel(segment.samples * SPEECH_RMS)


@cache
def _get_encoder(checkpoint: Checkpoint) -> Callable[[Segment], EncoderPass]:
    """Return one function per checkpoint, so that its groups share one cached forward pass."""
    return lambda segment: EncoderPass(checkpoint, compute_encoder_input(segment))


@dataclass(frozen=True)
class LayerMean:
    """A group's extractor: the mean over time of the hidden states at `depth`."""

    checkpoint: Checkpoint
    depth: int
    normalise: bool

    def __call__(self, segment: Segment) -> FloatArray:
        states = segment.compute_once(_get_encoder(self.checkpoint)).compute_states(self.depth)
        means: FloatArray = (normalise_frames(states) if self.normalise else states).mean(axis=0)
        return means


def _make_groups(
    checkpoint: Checkpoint, depths: Iterable[int], prefix: str, suffix: str = "", *, normalise: bool
) -> list[FeatureGroup]:
    groups = []
    for depth in depths:
        group_id = f"{prefix}{depth}"
        names = tuple(f"{group_id}_unit{unit}{suffix}" for unit in range(checkpoint.hidden_size))
        compute = LayerMean(checkpoint, depth, normalise)
        title = f"{prefix.replace('_', '-').capitalize()} layer {depth}"
        groups.append(FeatureGroup(group_id, title, names, compute))
    return groups


RAW_GROUPS = _make_groups(TINY, (0, 1, 2, 3), "whisper", "_mean", normalise=False)
TINY_GROUPS = _make_groups(TINY, (1, 2, 3), "whisper_tiny", normalise=True)
SMALL_GROUPS = _make_groups(SMALL, (4, 6, 8), "whisper_small", normalise=True)
SMALL4_GROUPS = _make_groups(SMALL4, (2, 3, 4), "whisper_small_halfrate", normalise=True)
