"""Whisper's log-mel input, followed by the 8-bit encoder that `Recognizer(int8=True)` runs."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from edge_ser.dsp.framing import FRAME_LENGTH, HOP_LENGTH
from edge_ser.features.registry import FEATURE_SETS
from edge_ser.features.whisper import encoder
from edge_ser.features.whisper.checkpoints import Checkpoint
from edge_ser.features.whisper.graph import EncoderGraph
from edge_ser.features.whisper.groups import SPEECH_RMS, LayerMean
from edge_ser.typing import Array
from edge_ser_train.export.graph_builder import Tensor
from edge_ser_train.export.pipeline.dsp import Segment, compute_power_spectrum, split_frames
from edge_ser_train.export.pipeline.registry import GroupSubset, register_converter

LAYER_MEANS = {
    group.id: group.compute
    for spec in FEATURE_SETS.values()
    for group in spec.load_groups()
    if isinstance(group.compute, LayerMean)
}


def compute_encoder_input(segment: Segment) -> Tensor:
    padding = [FRAME_LENGTH // 2]
    padded = (segment.samples * SPEECH_RMS).pad(padding, padding, mode="reflect")
    frames = split_frames(padded, FRAME_LENGTH, HOP_LENGTH)[:-1] * encoder.HANN_WINDOW
    mel: Tensor = encoder.get_filterbank().T @ compute_power_spectrum(
        frames, FRAME_LENGTH, FRAME_LENGTH
    )
    floor = (mel.reshape(-1).max() * encoder.MIN_POWER_RATIO).maximum(encoder.MIN_POWER)
    return (mel.maximum(floor).log() / float(4 * np.log(10)) + 1).transpose()


@cache
def _get_encoder(checkpoint: Checkpoint) -> Callable[[Segment], EncoderGraph[Tensor]]:
    """Return one function per checkpoint, so that its groups share one cached forward pass."""

    def add_encoder(segment: Segment) -> EncoderGraph[Tensor]:
        graph = segment.samples.graph

        def add_node(
            operator: str,
            inputs: list[Tensor | Array],
            output_count: int,
            attributes: dict[str, Any],
        ) -> list[Tensor]:
            tensors = [graph.to_tensor(value, value.dtype) for value in inputs]
            # The builder reads the dtype only of the layer means, which are float32.
            return graph.add_node(operator, tensors, [np.float32] * output_count, **attributes)

        return EncoderGraph(checkpoint, segment.compute_once(compute_encoder_input), add_node)

    return add_encoder


@register_converter(*LAYER_MEANS)
def convert_layer_mean(segment: Segment, subset: GroupSubset) -> Tensor:
    mean = LAYER_MEANS[subset.group.id]
    encoder_graph = segment.compute_once(_get_encoder(mean.checkpoint))
    return encoder_graph.add_layer_mean(mean.depth, mean.normalise)
