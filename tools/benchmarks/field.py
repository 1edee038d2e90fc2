"""The field benchmarks' audio and its scores: ordinary speech, and calls simulated from clips."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_ser import Event
from edge_ser.audio import find_audio, read_audio
from edge_ser.corpus.clips import Clip
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.resample import resample
from edge_ser.model.decision import DecisionRule, calibrate_false_alarms
from edge_ser.model.header import ModelInfo
from edge_ser.model.loading import Model
from edge_ser.typing import FloatArray
from edge_ser.vad.stream import SegmentStream, detect_speech
from edge_ser_train.augment.effects import compute_active_level, simulate_telephone
from edge_ser_train.data.audio import read_resampled_clip
from edge_ser_train.data.cache import open_feature_cache
from edge_ser_train.data.extraction import compute_pipeline_digest, load_feature_set
from edge_ser_train.data.loading import load_corpora

# Each directory of ordinary speech, and the number of its recordings in one simulated call.
ORDINARY_SOURCES = {
    "everyday/wuw": 5,
    "everyday/avspeech": 5,
    "meetings": 1,
    "dialogues": 1,
    "calls": 1,
}
ACTED_CORPORA = ("ravdess", "nemo", "tess", "emospeech")
CLIPS_PER_CALL = 12
MAX_CALLS_PER_SPEAKER = 4
PAUSE_SAMPLES = SAMPLE_RATE * 3 // 4


class ScoredRecording(NamedTuple):
    """A model's outputs for a recording, before any decision rule. Each row is a segment."""

    starts: FloatArray
    ends: FloatArray
    durations_seconds: FloatArray
    outputs: FloatArray

    def predict_events(self, rule: DecisionRule) -> list[Event]:
        return [
            Event(**vars(rule.predict(outputs[None], [duration])), start=start, end=end)
            for start, end, duration, outputs in zip(*self, strict=True)
        ]


def score_recording(model: Model, samples: FloatArray, *, live: bool) -> ScoredRecording:
    """Segment 16 kHz audio as a stream (`live`) or as a file, and score its cached features."""
    feature_set = model.info.feature_set
    audio_digest = hashlib.sha256(samples.tobytes()).hexdigest()
    key = f"{compute_pipeline_digest(feature_set)} {live} {audio_digest}"
    features = load_feature_set(feature_set)
    with open_feature_cache() as feature_cache:
        if key not in feature_cache:
            if live:
                stream = SegmentStream(SAMPLE_RATE)
                segments = [*stream.feed(samples), *stream.flush()]
            else:
                segments = detect_speech(samples, SAMPLE_RATE)
            rows = [
                [segment.start, segment.end, segment.duration_seconds, *features.extract(segment)]
                for segment in segments
            ]
            feature_cache.update([(key, np.array(rows, np.float32))])
        table = feature_cache[key].reshape(-1, 3 + len(features.names))
    outputs = np.array([model.compute_outputs(row) for row in table[:, 3:]])
    starts, ends, durations = table[:, :3].T.astype(float)
    return ScoredRecording(starts, ends, durations, outputs.reshape(-1, model.info.layout.size))


def score_ordinary_speech(model: Model, data_directory: Path) -> dict[str, list[ScoredRecording]]:
    """Stream each channel of each source of ordinary speech."""
    return {
        Path(source).name: [
            score_recording(model, samples, live=True)
            for samples in iter_ordinary_speech(data_directory, source)
        ]
        for source in ORDINARY_SOURCES
    }


def calibrate_on_sources(
    info: ModelInfo, sources: Mapping[str, Sequence[ScoredRecording]]
) -> ModelInfo:
    """Return `info` with a false-alarm table in which each source has the same weight."""
    outputs, weights = [], []
    for recordings in sources.values():
        outputs += [recording.outputs for recording in recordings]
        seconds = np.concatenate([recording.ends - recording.starts for recording in recordings])
        weights.append(seconds / seconds.sum())
    logits = np.log(np.concatenate(outputs)[:, info.layout.ordinary])
    return calibrate_false_alarms(info, logits, np.concatenate(weights))


def iter_ordinary_speech(data_directory: Path, source: str) -> Iterator[FloatArray]:
    """Yield each channel of each recording of `source`, at 16 kHz."""
    for path in sorted(find_audio(data_directory / source)):
        samples, sample_rate = read_audio(path)
        yield from (resample(channel.copy(), sample_rate) for channel in samples.T)


def load_acted_clips(data_directory: Path, corpus_name: str) -> Sequence[Clip]:
    """Load a corpus from its clips.csv if it has one, and otherwise by its name."""
    directory = data_directory / corpus_name
    manifest = directory / "clips.csv"
    [corpus] = load_corpora([str(manifest) if manifest.exists() else f"{corpus_name}={directory}"])
    return corpus.clips


def simulate_call(clips: Sequence[FloatArray]) -> FloatArray:
    """Concatenate clips at equal levels, with pauses, and apply a telephone channel."""
    normalised = [clip / (compute_active_level(clip) + 1e-9) for clip in clips]
    padded = [np.pad(clip, (0, PAUSE_SAMPLES)) for clip in normalised]
    return simulate_telephone(np.concatenate(padded))


def iter_ordinary_calls(data_directory: Path, source: str) -> Iterator[FloatArray]:
    """Yield the calls simulated from one source of ordinary speech."""
    recordings = iter_ordinary_speech(data_directory, source)
    while batch := list(islice(recordings, ORDINARY_SOURCES[source])):
        yield simulate_call(batch)


def iter_acted_calls(clips: Sequence[Clip], emotion: str) -> Iterator[tuple[str, FloatArray]]:
    """Yield (speaker, samples) for the calls simulated from each speaker's clips of `emotion`."""
    clips_by_speaker = defaultdict(list)
    for clip in clips:
        if clip.label == emotion:
            clips_by_speaker[clip.speaker or ""].append(clip)
    for speaker, speaker_clips in clips_by_speaker.items():
        call_count = min(max(len(speaker_clips) // CLIPS_PER_CALL, 1), MAX_CALLS_PER_SPEAKER)
        for start in range(0, call_count * CLIPS_PER_CALL, CLIPS_PER_CALL):
            call_clips = speaker_clips[start : start + CLIPS_PER_CALL]
            yield speaker, simulate_call([read_resampled_clip(clip) for clip in call_clips])
