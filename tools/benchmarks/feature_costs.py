"""Measure the cost table that train-ser uses for --max-cost.

    python -m tools.benchmarks.feature_costs SPEECH_FILE_OR_DIRECTORY [--write]

Each value is in microseconds of CPU time for a 4 s clip at 16 kHz. Each call counts with its
minimum over several rounds, in which the stages alternate as they do in `Recognizer.predict`.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

from edge_ser.cli.common import run_command  # Limits BLAS to one thread, so it precedes numpy.

# isort: split
import numpy as np

from edge_ser import Recognizer
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.segment import Segment
from edge_ser.errors import SerError
from edge_ser.features.group import SharedAnalysis
from edge_ser.features.registry import FeatureSet
from edge_ser.io.files import write_atomically
from edge_ser.model.loading import deserialize_model, load_model
from edge_ser.typing import FloatArray
from edge_ser.vad.stream import detect_speech
from edge_ser_train.estimators.projection import DEFAULT_COMPONENT_COUNT
from edge_ser_train.training.costs import COST_TABLE_PATH
from tools.benchmarks.speed import load_speech
from tools.benchmarks.timing import time_call

FEATURE_SET_NAMES = ("bao144", "yue141", "voice", "voice2")
CLIP_SECONDS = 4
ANALYSIS_SUBSETS = ("shared", "base", "second_stage", "pitch_tracker")


class StageTimer:
    """Records the CPU time of each call, and sums each stage's minima over the rounds."""

    def __init__(self, clip_count: int) -> None:
        self._clip_count = clip_count
        self._rounds: list[defaultdict[Hashable, list[float]]] = []

    def start_round(self) -> None:
        self._rounds.append(defaultdict(list))

    def time_stage(self, stage: Hashable, function: Callable[..., object], *args: object) -> None:
        self._rounds[-1][stage].append(time_call(partial(function, *args))[1])

    def get_microseconds(self, stage: Hashable) -> float:
        """Return the time for one clip."""
        minima = np.min([durations[stage] for durations in self._rounds], axis=0)
        return 1e6 * float(minima.sum()) / self._clip_count


def list_extractors(name: str, columns: Any = None) -> list[Callable[[Segment], object]]:
    return [extractor for extractor, _ in FeatureSet(name, columns).extractors]


class FeatureSetProfiler:
    """Times the feature groups of one set, and the analyses that they have in common.

    A group is timed on segments whose common analyses are cached, once with all of its features and
    once with one. The cost of the analyses is the additional time on uncached segments.
    """

    def __init__(self, name: str, clips: Sequence[FloatArray]) -> None:
        feature_set = FeatureSet(name)
        self._clips, self._timer = clips, StageTimer(len(clips))
        self._group_ids = [group.id for group, _ in feature_set.groups]
        pitch = feature_set.analysis_masks[SharedAnalysis.PITCH]
        second_stage = feature_set.analysis_masks[SharedAnalysis.UNIT_CONTOURS] & ~pitch
        first_stage = ~pitch & ~second_stage
        # One feature triggers an optional analysis. More would add their noise to its cost.
        base_column = np.flatnonzero(first_stage)[:1]
        self._subsets = {
            "all": list_extractors(name),
            "shared": list_extractors(name, first_stage),
            "base": list_extractors(name, base_column),
            "second_stage": list_extractors(
                name, [*base_column, *np.flatnonzero(second_stage)[:1]]
            ),
            "pitch_tracker": list_extractors(name, [*base_column, *np.flatnonzero(pitch)[:1]]),
            "single": [list_extractors(name, [span.start])[0] for _, span in feature_set.groups],
        }
        self._has_second_stage = second_stage.any()
        self._cached_segments = [detect_speech(clip, SAMPLE_RATE) for clip in clips]
        for segment, extractor in product(
            chain(*self._cached_segments), chain(*self._subsets.values())
        ):
            extractor(segment)

    def run_round(self) -> None:
        self._timer.start_round()
        for subset, extractors in self._subsets.items():
            for clip, segments in zip(self._clips, self._cached_segments, strict=True):
                detect_speech(clip, SAMPLE_RATE)  # Evicts the CPU cache, as in real use.
                for segment, (index, extractor) in product(segments, enumerate(extractors)):
                    self._timer.time_stage((subset, index), extractor, segment)
            for clip in self._clips if subset in ANALYSIS_SUBSETS else ():
                for segment, extractor in product(detect_speech(clip, SAMPLE_RATE), extractors):
                    self._timer.time_stage(subset, extractor, segment)

    def get_costs(self) -> dict[str, Any]:
        get_microseconds = self._timer.get_microseconds
        group_costs = {
            subset: [get_microseconds((subset, index)) for index in range(len(extractors))]
            for subset, extractors in self._subsets.items()
        }
        shared, base, with_second_stage, with_pitch = (
            get_microseconds(subset) - sum(group_costs[subset]) for subset in ANALYSIS_SUBSETS
        )
        groups = zip(self._group_ids, group_costs["single"], group_costs["all"], strict=True)
        return {
            "shared": round(max(shared, base)),
            "second_stage": round(with_second_stage - base) if self._has_second_stage else 0,
            "pitch_tracker": round(with_pitch - base),
            "groups": {
                group_id: [round(min(single_cost, full_cost)), round(full_cost)]
                for group_id, single_cost, full_cost in groups
            },
        }


def measure_costs(clips: Sequence[FloatArray], round_count: int) -> dict[str, Any]:
    """Return the cost table.

    "fixed" is voice activity detection plus classification, excluding the SVM's two matrix
    products. The products are charged the remainder of `predict`, since they also evict other data
    from the CPU cache. Each feature and each support vector is one row of a product: "per_row".
    """
    recognizer, timer = Recognizer(), StageTimer(len(clips))
    header, weights = deserialize_model(load_model().content)
    feature_set = FeatureSet(header.feature_set, header.columns)
    matrix = np.vstack((weights["projection"], weights["vectors"])).astype(np.float32)
    vectors = [
        feature_set.extract(segment)
        for clip in clips
        for segment in detect_speech(clip, SAMPLE_RATE)
    ]
    profilers = {name: FeatureSetProfiler(name, clips) for name in FEATURE_SET_NAMES}
    for _ in range(round_count):
        for profiler in profilers.values():
            profiler.run_round()
        timer.start_round()
        for clip in clips:
            timer.time_stage("predict", recognizer.predict, clip, SAMPLE_RATE)
        for clip in clips:
            timer.time_stage("vad", detect_speech, clip, SAMPLE_RATE)
        for clip in clips:
            for segment in detect_speech(clip, SAMPLE_RATE):
                timer.time_stage("features", feature_set.extract, segment)
        for vector in vectors:
            timer.time_stage("classify", recognizer.classify, vector)
        for _ in vectors:
            timer.time_stage("products", np.matmul, matrix, matrix[0])
    get_microseconds = timer.get_microseconds
    fixed = get_microseconds("vad") + get_microseconds("classify") - get_microseconds("products")
    per_element = (get_microseconds("predict") - fixed - get_microseconds("features")) / matrix.size
    return {
        "fixed": round(fixed),
        "per_row": round(per_element * DEFAULT_COMPONENT_COUNT, 3),
        "feature_sets": {name: profiler.get_costs() for name, profiler in profilers.items()},
    }


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("speech", type=Path, help="audio file or directory")
    parser.add_argument("--clips", type=int, default=15, help="number of 4 s clips to load")
    parser.add_argument("--rounds", type=int, default=15, help="timing rounds")
    parser.add_argument("--write", action="store_true", help="replace the committed table")
    options = parser.parse_args(arguments)
    samples = load_speech(options.speech, options.clips * CLIP_SECONDS)
    clips = [clip for clip in np.split(samples, options.clips) if detect_speech(clip, SAMPLE_RATE)]
    if not clips:
        raise SerError(f"{options.speech}: no speech detected; pass a recording of speech")
    table_json = json.dumps(measure_costs(clips, options.rounds), indent=1)
    print(table_json)
    if options.write:
        write_atomically(COST_TABLE_PATH, f"{table_json}\n".encode())
    return 0


if __name__ == "__main__":
    sys.exit(run_command("feature_costs", main))
