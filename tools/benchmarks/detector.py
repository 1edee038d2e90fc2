"""Measure voice activity detection on audio under $SER_DATA.

    python -m tools.benchmarks.detector [--words DIRECTORY] [--esc50 DIRECTORY] [--silero MODEL]

Prints JSON for docs/results.json. Values are percentages, except for ratios and speeds. Of this
audio, the detector was trained only on CREMA-D: its verifier saw 61 of the 76 speakers.
"""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
from threadpoolctl import threadpool_limits

from edge_ser.audio import find_audio
from edge_ser.cli.common import run_command
from edge_ser.dsp.framing import HOP_LENGTH, SAMPLE_RATE
from edge_ser.typing import BoolArray, FloatArray, IntArray
from edge_ser.vad.segmenter import STEP_LENGTH
from edge_ser.vad.stream import SegmentStream, detect_speech
from edge_ser_train.augment.effects import (
    add_noise,
    apply_clipping,
    compute_active_level,
    sample_excerpt,
    simulate_telephone,
)
from edge_ser_train.augment.recordings import Recordings, load_recordings
from edge_ser_train.data.cache import get_data_directory
from tools.benchmarks.timing import time_call
from tools.recipes.detector.mixtures import is_held_out

ASTERISK_PROMPTS = Path("/usr/share/asterisk/sounds/en_US_f_Allison")
FRAME_RATE = SAMPLE_RATE // HOP_LENGTH

Metrics = Iterator[tuple[str, float]]
# Maps 16 kHz samples to a speech mask of 10 ms frames.
Detector = Callable[[FloatArray], BoolArray]


@dataclass(frozen=True)
class AudioLoader:
    """Loads recordings under `directory`, at most `limit` for each pattern."""

    directory: Path
    limit: int | None = None

    def find_files(self, corpus: str, pattern: str = "*") -> list[Path]:
        return sorted(path for path in find_audio(self.directory / corpus) if path.match(pattern))

    def load(self, corpus: str, pattern: str = "*", stride: int = 1) -> Recordings:
        return load_recordings(self.find_files(corpus, pattern)[::stride][: self.limit])

    def load_held_out(self, corpus: str) -> Recordings:
        return load_recordings(list(filter(is_held_out, self.find_files(corpus)))[: self.limit])


def detect_frames(
    samples: FloatArray, *, live: bool = False, use_detector: bool = True
) -> BoolArray:
    """Return a mask of the 10 ms frames that lie in a segment."""
    if live:
        stream = SegmentStream(SAMPLE_RATE)
        segments = [*stream.feed(samples), *stream.flush()]
    else:
        segments = detect_speech(samples, SAMPLE_RATE, use_detector=use_detector)
    mask = np.zeros(len(samples) // HOP_LENGTH, bool)
    for segment in segments:
        mask[round(FRAME_RATE * segment.start) : round(FRAME_RATE * segment.end)] = True
    return mask


def load_silero(model_path: Path) -> Detector:
    """Load Silero VAD with the default thresholds, pause and padding of `get_speech_timestamps`."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_path, options)

    def detect_silero_frames(samples: FloatArray) -> BoolArray:
        padded, state = np.pad(samples, (64, 4096)), np.zeros((2, 1, 128), np.float32)
        mask = np.zeros(len(samples) // HOP_LENGTH, bool)
        speech_start = silence_start = None
        for offset in range(0, len(padded) - 576, 512):
            window = padded[None, offset : offset + 576]
            inputs = {"input": window, "state": state, "sr": np.array(SAMPLE_RATE)}
            probability, state = session.run(None, inputs)
            if probability >= 0.5:
                speech_start = offset if speech_start is None else speech_start
                silence_start = None
            elif probability < 0.35 and speech_start is not None:
                silence_start = silence_start or offset
                if offset - silence_start >= SAMPLE_RATE // 10:
                    if silence_start - speech_start > SAMPLE_RATE // 4:
                        start_frame = max(speech_start // HOP_LENGTH - 3, 0)
                        mask[start_frame : silence_start // HOP_LENGTH + 3] = True
                    speech_start = None
        return mask

    return detect_silero_frames


def compute_detection_rate(
    clips: Iterable[FloatArray], detector: Detector = detect_frames
) -> float:
    """Return the percentage of clips with at least one segment."""
    return 100 * float(np.mean([detector(clip).any() for clip in clips]))


def compute_recall(references: Iterable[FloatArray], clips: Iterable[FloatArray]) -> float:
    """Return the percentage of the references' non-silent frames that are speech in `clips`."""
    hits = [
        detect_frames(clip)[detect_frames(reference, use_detector=False)]
        for reference, clip in zip(references, clips, strict=True)
    ]
    return 100 * float(np.concatenate(hits).mean())


def count_speakers(rttm_path: Path, frame_count: int) -> IntArray:
    """Return the number of active speakers in each 10 ms frame."""
    counts = np.zeros(frame_count, int)
    for line in rttm_path.read_text().splitlines():
        start, duration = map(float, line.split()[3:5])
        counts[round(FRAME_RATE * start) : round(FRAME_RATE * (start + duration))] += 1
    return counts


def measure_meetings(data: AudioLoader, name: str, detector: Detector) -> Metrics:
    paths, clips = data.find_files("meetings")[: data.limit], data.load("meetings")
    masks, cpu_seconds = time_call(lambda: [detector(clip) for clip in clips])
    references = [
        count_speakers(path.with_suffix(".rttm"), len(mask))
        for path, mask in zip(paths, masks, strict=True)
    ]
    is_speech, speaker_counts = np.concatenate(masks), np.concatenate(references)
    yield f"meetings, {name}: speech found", 100 * is_speech[speaker_counts > 0].mean()
    yield f"meetings, {name}: overlap found", 100 * is_speech[speaker_counts > 1].mean()
    yield f"meetings, {name}: false alarms", 100 * is_speech[speaker_counts == 0].mean()
    yield f"meetings, {name}: times real time", sum(map(len, clips)) / SAMPLE_RATE / cpu_seconds


def measure_speech(data: AudioLoader, prompts_directory: Path) -> Metrics:
    rng = np.random.default_rng(0)
    angry = data.load("ravdess", "03-01-05-02-*") + data.load("cremad", "*_ANG_*", stride=10)
    # Trimming the surrounding silence makes the two speakers overlap throughout.
    for name, clips in (("by telephone", angry), ("trimmed first", list(map(_trim, angry)))):
        mixtures = []
        for index, clip in enumerate(clips):
            interference = sample_excerpt(clips[(index - 7) % len(clips)], len(clip), rng)
            mixtures.append(simulate_telephone(add_noise(clip, interference, 0)))
        yield f"two angry voices {name}: time kept", compute_recall(mixtures, mixtures)
    clipped = (apply_clipping(clip, 20) for clip in angry)
    yield "overdriven anger: an event", compute_detection_rate(clipped)
    yield "EmoSpeech's words: an event", compute_detection_rate(data.load("emospeech"))
    # The pattern matches the directories of digits, letters and the phonetic alphabet.
    prompt_paths = sorted(prompts_directory.glob("[dlp][ieh]*/*.wav"))
    word_paths = (path for path in prompt_paths if soundfile.info(path).duration < 1.2)
    words = load_recordings(list(islice(word_paths, data.limit)))
    yield "Asterisk's words: an event", compute_detection_rate(words)
    for corpus in ("cremad", "ravdess", "nemo", "tess"):
        yield f"{corpus}: an event", compute_detection_rate(data.load(corpus, stride=7))
    speech = data.load("everyday/avspeech", stride=3)
    music = data.load_held_out("music/instrumental")
    mixtures = [
        add_noise(clip, sample_excerpt(music[index % len(music)], len(clip), rng), 10)
        for index, clip in enumerate(speech)
    ]
    yield "speech over music: time kept", compute_recall(speech, mixtures)


def measure_nonspeech(data: AudioLoader) -> Metrics:
    for name, corpus in (("songs", "music/sung"), ("instrumental music", "music/instrumental")):
        is_speech = np.concatenate([detect_frames(clip) for clip in data.load_held_out(corpus)])
        yield f"{name}: time taken as speech", 100 * is_speech.mean()
    yield "other sounds: no event", 100 - compute_detection_rate(data.load_held_out("nonspeech"))
    cries = data.load_held_out("cries")
    yield "infants' cries: an event", compute_detection_rate(cries)
    telephone_cries = map(simulate_telephone, cries)
    yield "infants' cries by telephone: an event", compute_detection_rate(telephone_cries)


def measure_speech_after_shouts(
    shouts_by_speaker: Sequence[Recordings], calm_by_speaker: Sequence[Recordings]
) -> Metrics:
    """Compare calm speech after its speaker's shouts, which are 26 dB louder, with it alone."""
    for name, shout_count, live in (
        ("a shout, live", 1, True),
        ("a shout, as recordings", 1, False),
        ("four shouts, as recordings", 4, False),
    ):
        hits = []
        for shouts, calm_clips in zip(shouts_by_speaker, calm_by_speaker, strict=True):
            outburst, calm = _join_clips(shouts[:shout_count], 26), _join_clips(calm_clips, 0)
            expected = detect_frames(calm, live=live)
            actual = detect_frames(np.concatenate((outburst, calm)), live=live)
            hits.append(actual[-len(expected) :][expected])
        yield f"calm speech after {name}: time kept", 100 * np.concatenate(hits).mean()


def measure_background_speech(data: AudioLoader) -> Metrics:
    """Divide each caller's talk time with background speech at -30 dB by that without it."""
    callers = data.load("calls", "*-caller-0*") + data.load("dialogues")
    for name, clips in (
        ("shouting", data.load("cremad", "*_ANG_*", stride=25)),
        ("talk", data.load("everyday/avspeech", stride=25)),
    ):
        normalised = [clip / compute_active_level(clip) for clip in clips]
        background = simulate_telephone(np.concatenate(normalised))
        background *= 10 ** (-30 / 20) / compute_active_level(background)
        ratios = []
        for caller in callers:
            mixture = caller + np.resize(background, len(caller)) * compute_active_level(caller)
            ratios.append(detect_frames(mixture).sum() / detect_frames(caller).sum())
        yield f"{name} 30 dB down: mean ratio of talk time", float(np.mean(ratios))
        yield f"{name} 30 dB down: worst ratio", max(ratios)


def measure_detector(
    data: AudioLoader,
    prompts_directory: Path,
    esc50_directory: Path | None,
    silero_path: Path | None,
) -> Metrics:
    yield from measure_meetings(data, "live", partial(detect_frames, live=True))
    yield from measure_meetings(data, "as recordings", detect_frames)
    yield from measure_speech(data, prompts_directory)
    yield from measure_nonspeech(data)
    yield from measure_background_speech(data)
    actors = range(1, 25)[: data.limit]
    yield from measure_speech_after_shouts(
        [data.load("ravdess", f"03-01-05-02-*-{actor:02}.*") for actor in actors],
        [data.load("ravdess", f"03-01-0[12]-01-*-{actor:02}.*") for actor in actors],
    )
    if esc50_directory:
        sounds = AudioLoader(esc50_directory, data.limit).load("audio", "3-*")
        yield "ESC-50's third fold: no event", 100 - compute_detection_rate(sounds)
    if silero_path:
        silero = load_silero(silero_path)
        yield from measure_meetings(data, "Silero VAD", silero)
        detection_rate = compute_detection_rate(data.load_held_out("nonspeech"), silero)
        yield "other sounds, Silero VAD: no event", 100 - detection_rate


def _join_clips(clips: Recordings, level_db: float) -> FloatArray:
    """Join `clips` at an active level of `level_db`, in complete steps with 0.75 s pauses."""
    parts = []
    for clip in clips:
        padded = np.pad(clip, (0, SAMPLE_RATE * 3 // 4))
        padded = padded[: len(padded) - len(padded) % STEP_LENGTH]
        parts.append(padded * (10 ** (level_db / 20) / compute_active_level(clip)))
    return np.concatenate(parts)


def _trim(clip: FloatArray) -> FloatArray:
    loud_indices = np.flatnonzero(np.abs(clip) > np.abs(clip).max() / 10)
    return clip[loud_indices[0] : loud_indices[-1]]


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--words", type=Path, default=ASTERISK_PROMPTS, help="Asterisk's English prompts"
    )
    parser.add_argument("--esc50", type=Path, help="also measure this checkout of ESC-50")
    parser.add_argument("--silero", type=Path, help="also measure this Silero VAD model")
    parser.add_argument("--limit", type=int, help="use at most this many files from each source")
    options = parser.parse_args(arguments)
    data = AudioLoader(get_data_directory(), options.limit)
    with threadpool_limits(1):
        metrics = dict(measure_detector(data, options.words, options.esc50, options.silero))
    print(json.dumps({name: round(float(value), 2) for name, value in metrics.items()}, indent=1))
    return 0


if __name__ == "__main__":
    sys.exit(run_command("tools.benchmarks.detector", main))
