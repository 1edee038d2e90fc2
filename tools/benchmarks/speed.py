"""Time edge-ser against librosa and openSMILE: one thread, interleaved rounds, medians.

    python -m tools.benchmarks.speed [SPEECH_FILE_OR_DIRECTORY] [--model M] [--call STEREO_CALL]

Pass real speech; the default is a synthetic example. Peers that are not installed
(`pip install ".[benchmark]"`) are skipped, so it also runs on a board with only numpy.
"""

import argparse
import importlib.util
import json
import subprocess
import sys
import tempfile
import time
import wave
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import edge_ser.cli  # noqa: F401  # limits BLAS to one thread, so it precedes numpy

# isort: split
import numpy as np

from edge_ser import Recognizer
from edge_ser.audio import find_audio, read_audio
from edge_ser.cli.common import run_command
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.resample import resample
from edge_ser.model.loading import BUNDLED_MODELS, DEFAULT_MODEL
from edge_ser.typing import Array, FloatArray
from tools.benchmarks.timing import Task, time_interleaved

EXAMPLE_PATH = Path(__file__).parents[2] / "examples" / "synthetic-speech.wav"
CALL_SAMPLE_RATE = 8000
MAX_SPEECH_FILES = 12

AudioFunction = Callable[[FloatArray, int], object]  # takes samples and their sample rate


def load_speech(path: Path, duration_seconds: int = 60) -> FloatArray:
    """Return 16 kHz speech from a file or directory, repeated or cut to `duration_seconds`."""
    recordings = []
    for file_path in islice(find_audio(path), MAX_SPEECH_FILES) if path.is_dir() else [path]:
        if file_path == EXAMPLE_PATH:  # Read without soundfile, which a board may lack.
            with wave.open(str(file_path)) as reader:
                pcm = np.frombuffer(reader.readframes(reader.getnframes()), "<i2")
            recordings.append(pcm / np.float32(32768))
        else:
            samples, sample_rate = read_audio(file_path)
            recordings.append(resample(samples[:, 0].copy(), sample_rate))
    return np.resize(np.concatenate(recordings), duration_seconds * SAMPLE_RATE)


def resample_fft(samples: FloatArray, sample_rate: int) -> FloatArray:
    """Resample from 16 kHz to `sample_rate`."""
    length = len(samples) * sample_rate // SAMPLE_RATE
    resampled = np.fft.irfft(np.fft.rfft(samples), length) * sample_rate / SAMPLE_RATE
    return resampled.astype(np.float32)


def to_pcm16(samples: FloatArray) -> Array:
    return (np.clip(samples, -1, 1) * 32767).astype("<i2")


def load_peers() -> dict[str, AudioFunction]:
    """Return the feature extractors of the peers that are installed."""
    peers: dict[str, AudioFunction] = {}
    if importlib.util.find_spec("librosa"):
        import librosa

        def extract_mfcc_and_yin(y: FloatArray, sr: int) -> None:
            librosa.feature.mfcc(y=y, sr=sr, n_mfcc=20, n_mels=40, n_fft=512, hop_length=160)
            librosa.yin(y, sr=sr, fmin=60, fmax=600, frame_length=640, hop_length=160)

        peers["librosa"] = extract_mfcc_and_yin
    if importlib.util.find_spec("opensmile"):
        import opensmile

        peers["eGeMAPS"] = opensmile.Smile(opensmile.FeatureSet.eGeMAPSv02).process_signal
    return peers


def make_call_channels(speech: FloatArray, call_path: Path | None) -> FloatArray:
    """Return a call at 8 kHz, shape (frame_count, channel_count).

    Without `call_path`, both sides speak continuously, which is the worst case.
    """
    if call_path:
        samples, sample_rate = read_audio(call_path)
        wideband = [resample(channel.copy(), sample_rate) for channel in samples.T]
        return np.column_stack([resample_fft(channel, CALL_SAMPLE_RATE) for channel in wideband])
    narrowband = resample_fft(speech, CALL_SAMPLE_RATE)
    return np.column_stack([narrowband, np.roll(narrowband, len(narrowband) // 2)])


def process_clips(function: AudioFunction, clips: Sequence[FloatArray], sample_rate: int) -> None:
    for clip in clips:
        function(clip, sample_rate)


def build_command(name: str, model: str, *arguments: str) -> list[str]:
    """Return a command line that works without installed entry points."""
    code = f"import sys; from edge_ser.cli.{name} import main; sys.exit(main())"
    return [sys.executable, "-c", code, "--model", model, *arguments]


def run_process(command: Sequence[str], stdin: bytes = b"") -> None:
    subprocess.run(command, input=stdin, capture_output=True, check=True)


def time_tasks(tasks: Mapping[str, Task], round_count: int) -> dict[str, float]:
    """Return median wall-clock seconds, which include the time of subprocesses."""
    return time_interleaved(tasks, round_count, clock=time.perf_counter)


def print_timings(title: str, timings: Mapping[str, float], audio_seconds: float = 0) -> None:
    """Print a table whose cost ratios are relative to its first row."""
    baseline_seconds = next(iter(timings.values()))
    print(f"\n{title:<34}{'ms':>10}{'x real time':>13}{'cost ratio':>12}")
    for name, seconds in timings.items():
        speed = f"{audio_seconds / seconds:.0f}" if audio_seconds else ""
        ratio = seconds / baseline_seconds
        print(f"  {name:<32}{1000 * seconds:>10.2f}{speed:>13}{ratio:>12.2f}", flush=True)


def benchmark_clips(
    recognizer: Recognizer, speech: FloatArray, clip_seconds: int, round_count: int
) -> None:
    # edge-ser rejects a clip without speech almost for free, which would be an unfair comparison.
    all_clips = speech.reshape(-1, clip_seconds * SAMPLE_RATE)
    clips = [clip for clip in all_clips if recognizer.predict(clip, SAMPLE_RATE)]
    tasks: dict[str, Task] = {}
    for sample_rate in (SAMPLE_RATE, 8000, 44100, 48000):
        resampled = [resample_fft(clip, sample_rate) for clip in clips]
        name = f"predict, {sample_rate} Hz"
        tasks[name] = partial(process_clips, recognizer.predict, resampled, sample_rate)
    for name, peer in load_peers().items():
        tasks[name] = partial(process_clips, peer, clips, SAMPLE_RATE)
    timings = {name: total / len(clips) for name, total in time_tasks(tasks, round_count).items()}
    print_timings(f"{clip_seconds} s clips", timings, clip_seconds)


def benchmark_streams(recognizer: Recognizer, speech: FloatArray, round_count: int) -> None:
    def stream_samples(samples: FloatArray, chunk_milliseconds: int) -> None:
        stream = recognizer.stream(SAMPLE_RATE)
        for chunk in samples.reshape(-1, SAMPLE_RATE * chunk_milliseconds // 1000):
            stream.feed(chunk)
        stream.flush()

    room_noise = np.random.default_rng(0).normal(0, 1e-3, len(speech)).astype(np.float32)
    tasks: dict[str, Task] = {
        "speech, 100 ms chunks": partial(stream_samples, speech, 100),
        "speech, 20 ms chunks": partial(stream_samples, speech, 20),
        "room silence, 100 ms chunks": partial(stream_samples, room_noise, 100),
    }
    for name, peer in load_peers().items():
        tasks[f"{name}, offline"] = partial(peer, speech, SAMPLE_RATE)
    duration_seconds = len(speech) // SAMPLE_RATE
    timings = time_tasks(tasks, round_count)
    print_timings(f"a {duration_seconds} s stream", timings, duration_seconds)


def benchmark_call(model: str, channels: FloatArray, minutes: int, round_count: int) -> None:
    call = np.resize(channels, (minutes * 60 * CALL_SAMPLE_RATE, channels.shape[1]))
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/call.wav"
        with wave.open(path, "wb") as writer:
            writer.setparams((call.shape[1], 2, CALL_SAMPLE_RATE, 0, "NONE", ""))
            writer.writeframes(to_pcm16(call).tobytes())
        command = build_command("score", model, "--jobs=1", path)
        tasks: dict[str, Task] = {"ser-score, entire process": partial(run_process, command)}
        if egemaps := load_peers().get("eGeMAPS"):
            # One minute at a time, because an entire call would need gigabytes.
            chunks = [chunk for channel in call.T for chunk in np.split(channel, minutes)]
            tasks["eGeMAPS"] = partial(process_clips, egemaps, chunks, CALL_SAMPLE_RATE)
        timings = time_tasks(tasks, round_count)
    print_timings(f"a {minutes} minute call, 8 kHz", timings, 60 * minutes)


def benchmark_startup(model: str, speech: FloatArray, round_count: int) -> None:
    command = build_command("listen", model, "--input", "-", "--rate", str(SAMPLE_RATE))
    pcm = to_pcm16(speech)
    first_seconds = pcm[: 3 * SAMPLE_RATE].tobytes()
    tasks: dict[str, Task] = {
        "import numpy": partial(run_process, [sys.executable, "-c", "import numpy"]),
        "ser-listen to its first result": partial(run_process, command, first_seconds),
    }
    print_timings("cold start", time_tasks(tasks, round_count))
    if sys.platform == "linux":
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:
            assert process.stdin
            process.stdin.write(pcm.tobytes())
            status = Path(f"/proc/{process.pid}/status").read_text()
        peak_kilobytes = int(status.split("VmHWM:")[1].split()[0])
        print(f"\nser-listen's peak resident memory: {peak_kilobytes / 1024:.1f} MB")


def compare_models(models: Sequence[str], speech: FloatArray, round_count: int) -> dict[str, float]:
    """Return the speed of each model's `predict` on 4 s clips, as a multiple of real time."""
    clips = list(speech.reshape(-1, 4 * SAMPLE_RATE))
    tasks: dict[str, Task] = {
        name: partial(process_clips, Recognizer(name).predict, clips, SAMPLE_RATE)
        for name in models
    }
    timings = time_tasks(tasks, round_count)
    duration_seconds = len(speech) / SAMPLE_RATE
    return {name: round(duration_seconds / seconds, 1) for name, seconds in timings.items()}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", nargs="?", type=Path, default=EXAMPLE_PATH)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--call", type=Path, help="a real call, repeated to fill --call-minutes")
    parser.add_argument("--call-minutes", type=int, default=60, help="0 skips the call")
    parser.add_argument("--seconds", type=int, default=60, help="of speech; a multiple of 4")
    parser.add_argument("--rounds", type=int, help="default: 3 to 15, depending on the benchmark")
    parser.add_argument(
        "--models", nargs="*", help="only compare these models (default: all bundled), as JSON"
    )
    options = parser.parse_args(arguments)
    if options.seconds <= 0 or options.seconds % 4:
        parser.error(f"--seconds must be a positive multiple of 4, got {options.seconds}")
    speech = load_speech(options.speech, options.seconds)
    if options.models is not None:
        models = options.models or BUNDLED_MODELS
        print(json.dumps(compare_models(models, speech, options.rounds or 5)))
        return 0
    recognizer = Recognizer(options.model)
    print(f"Python {sys.version.split()[0]}, numpy {np.__version__}, model {options.model}")
    for clip_seconds in (1, 4):
        benchmark_clips(recognizer, speech, clip_seconds, options.rounds or 7)
    benchmark_streams(recognizer, speech, options.rounds or 5)
    if options.call_minutes and importlib.util.find_spec("soundfile"):
        channels = make_call_channels(speech, options.call)
        benchmark_call(options.model, channels, options.call_minutes, options.rounds or 3)
    benchmark_startup(options.model, speech, options.rounds or 15)
    return 0


if __name__ == "__main__":
    sys.exit(run_command("speed", main))
