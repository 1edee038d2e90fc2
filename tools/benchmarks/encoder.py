"""Measure the models that use Whisper's encoder: size, memory, speed and 8-bit accuracy.

    python -m tools.benchmarks.encoder $SER_DATA/ravdess --pytorch --baseline CHECKOUT --uar ravdess

All times are CPU times on one thread, in interleaved rounds. Memory is read from Linux's /proc.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import edge_ser.cli  # noqa: F401  # limits BLAS to one thread, so it precedes numpy

# isort: split
import numpy as np

from edge_ser import Recognizer, SerError
from edge_ser.audio import find_audio
from edge_ser.cli.common import run_command
from edge_ser.dsp.framing import HOP_LENGTH, SAMPLE_RATE
from edge_ser.dsp.segment import Segment
from edge_ser.features.registry import FeatureSet
from edge_ser.features.whisper.checkpoints import load_tensors
from edge_ser.features.whisper.groups import LayerMean
from edge_ser.features.whisper.int8 import Int8FeatureSet
from edge_ser.model.loading import deserialize_model, load_npz_model
from edge_ser.results import Prior
from edge_ser.typing import FloatArray
from edge_ser.vad.segmenter import SEGMENTER_CONFIG
from edge_ser.vad.stream import detect_speech
from edge_ser_train.augment.recordings import load_recordings
from edge_ser_train.data.audio import read_resampled_clip
from edge_ser_train.data.loading import load_corpora
from edge_ser_train.evaluation.metrics import compute_uar
from edge_ser_train.evaluation.splits import SHARED_EMOTIONS
from edge_ser_train.export.pipeline.graph import build_pipeline_onnx
from tools.benchmarks import soak
from tools.benchmarks.timing import make_batch_task, time_interleaved

MAX_FEATURE_ERROR = 1e-3
BASELINE_SCRIPT = """
import sys, time, numpy, edge_ser
recognizer, clips = edge_ser.Recognizer(sys.argv[1]), list(numpy.load(sys.argv[2]).values())
for _ in sys.stdin:
    start_seconds = time.process_time()
    for clip in clips:
        recognizer.predict(clip, 16000)
    print(time.process_time() - start_seconds, flush=True)
"""


def get_layer_means(feature_set: FeatureSet) -> list[LayerMean]:
    means = [compute for compute, _ in feature_set.extractors if isinstance(compute, LayerMean)]
    if len({mean.checkpoint for mean in means}) != 1 or len(means) < len(feature_set.extractors):
        raise SerError(f"{feature_set.name}: expected the features of exactly one encoder")
    return means


def count_operations(layer_means: Sequence[LayerMean]) -> float:
    """Return the multiplications and additions in matrix products, per second of a 5 s segment."""
    checkpoint, frame_rate = layer_means[0].checkpoint, SAMPLE_RATE / HOP_LENGTH
    tensors = load_tensors(checkpoint)
    product_count = tensors["conv1.weight"].size * frame_rate
    frame_rate /= 2
    product_count += tensors["conv2.weight"].size * frame_rate
    for index in range(max(mean.depth for mean in layer_means)):
        frame_rate /= 2 if index == checkpoint.pooling_depth else 1
        weights = [value for name, value in tensors.items() if name.startswith(f"layers.{index}.")]
        attention = 2 * frame_rate * SEGMENTER_CONFIG.max_duration_seconds * checkpoint.hidden_size
        product_count += (sum(w.size for w in weights if w.ndim == 2) + attention) * frame_rate
    return 2 * product_count


def measure_listener_memory(arguments: Sequence[str]) -> float:
    """Return ser-listen's peak resident memory in MB, over 35 s of nearly continuous speech."""
    command = [sys.executable, "-m", "edge_ser.cli.listen", "--input", "-", "--show", "nothing"]
    command += ["--rate", str(soak.SAMPLE_RATE), "--encoding", "f32", *arguments]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as listener:
        assert listener.stdin is not None
        byte_count = 4 * soak.SAMPLE_RATE * (soak.SPEECH_END_SECONDS + 2)
        listener.stdin.write(soak.build_minute(soak.EXAMPLE_PATH)[:byte_count])
        return soak.read_memory_mb(listener.pid)["VmHWM"]


def print_sizes(model: str, layer_means: Sequence[LayerMean]) -> None:
    download_bytes = sum(value.nbytes for value in load_tensors(layer_means[0].checkpoint).values())
    pipeline = build_pipeline_onnx(*deserialize_model(load_npz_model(model).content))
    print(f"download: {download_bytes / 1e6:.0f} MB; pipeline.onnx: {len(pipeline) / 1e6:.1f} MB")
    print(f"operations per second of speech: {count_operations(layer_means) / 1e9:.2f} billion")
    for name, options in {"numpy": [], "int8": ["--int8"]}.items():
        print(f"ser-listen, {name}: {measure_listener_memory(['--model', model, *options]):.0f} MB")


def print_speeds(title: str, cpu_seconds: dict[str, float], audio_seconds: float) -> None:
    """Print each implementation's speed, also relative to the first."""
    reference = next(iter(cpu_seconds))
    for name, seconds in cpu_seconds.items():
        ratio = f"{cpu_seconds[reference] / seconds:.2f} times {reference}"
        print(f"{title}, {name}: {audio_seconds / seconds:.1f} times real time, {ratio}")


@contextmanager
def start_baseline(
    checkout: Path, model: str, clips: Sequence[FloatArray]
) -> Iterator[Callable[[], float]]:
    """Yield a function that predicts `clips` with another checkout, and returns its CPU time."""
    if not (checkout / "runtime/edge_ser").is_dir():
        raise SerError(f"{checkout}: not a checkout of edge-ser")
    search_path = os.pathsep.join(str(checkout / name) for name in ("runtime", "models"))
    with tempfile.TemporaryDirectory() as directory:
        np.savez(f"{directory}/clips.npz", *clips)
        with subprocess.Popen(
            [sys.executable, "-B", "-c", BASELINE_SCRIPT, model, f"{directory}/clips.npz"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": search_path},
        ) as process:

            def run_baseline() -> float:
                assert process.stdin is not None
                assert process.stdout is not None
                os.write(process.stdin.fileno(), b"\n")
                return float(process.stdout.readline())

            yield run_baseline


def compare_predict(model: str, clips: Sequence[FloatArray], options: argparse.Namespace) -> None:
    tasks: dict[str, Callable[[], object]] = {}
    baseline_seconds: list[float] = []
    with ExitStack() as stack:
        if options.baseline:
            run_baseline = stack.enter_context(start_baseline(options.baseline, model, clips))
            tasks["baseline"] = lambda: baseline_seconds.append(run_baseline())
        for name, int8 in {"numpy": False, "int8": True}.items():
            predict = partial(Recognizer(model, int8=int8).predict, rate=SAMPLE_RATE)
            tasks[name] = make_batch_task(predict, clips)
        cpu_seconds = time_interleaved(
            tasks, options.rounds, clock=lambda: time.process_time() + sum(baseline_seconds)
        )
    print_speeds("predict", cpu_seconds, sum(map(len, clips)) / SAMPLE_RATE)


def compare_pytorch(feature_set: FeatureSet, clips: Sequence[FloatArray], round_count: int) -> bool:
    """Time the features of each segment, and return whether numpy's agree with PyTorch's."""
    from tools.benchmarks.torch_encoder import TorchEncoder

    extractors = {
        "PyTorch": TorchEncoder(get_layer_means(feature_set)).extract,
        "numpy": feature_set.extract,
        "int8": Int8FeatureSet(feature_set.name).extract,
    }
    segments = [segment.samples for clip in clips for segment in detect_speech(clip, SAMPLE_RATE)]
    features = {}

    def extract_all(name: str) -> None:
        features[name] = np.array([extractors[name](Segment(samples)) for samples in segments])

    tasks = {name: partial(extract_all, name) for name in extractors}
    cpu_seconds = time_interleaved(tasks, round_count)
    print_speeds("features", cpu_seconds, sum(map(len, segments)) / SAMPLE_RATE)
    error = np.abs(features["numpy"] - features["PyTorch"]).max()
    print(f"numpy's features are within {error:.1e} of PyTorch's")
    return bool(error <= MAX_FEATURE_ERROR)


def compare_uar(model: str, corpus_names: Sequence[str], max_clip_count: int | None) -> None:
    """Choose among each corpus's shared emotions, with the even prior. No speech is an error."""
    recognizers = [Recognizer(model, prior=Prior.EVEN, int8=int8) for int8 in (False, True)]
    uars = []
    for corpus in load_corpora(corpus_names):
        clips = [clip for clip in corpus.clips if clip.label in SHARED_EMOTIONS]
        labels = sorted({str(clip.label) for clip in clips})
        indices = np.random.default_rng(0).permutation(len(clips))[:max_clip_count]
        y_true = [labels.index(str(clips[index].label)) for index in indices]
        y_predicted = np.full((len(recognizers), len(indices)), -1)
        for column, index in enumerate(indices):
            samples = read_resampled_clip(clips[index])
            for row, recognizer in enumerate(recognizers):
                if result := recognizer.predict(samples, SAMPLE_RATE):
                    y_predicted[row, column] = np.argmax([result.probabilities[x] for x in labels])
        uars.append([100 * compute_uar(y_true, row) for row in y_predicted])
        print(
            f"{corpus.name}: UAR {uars[-1][0]:.1f} in numpy, {uars[-1][1]:.1f} in int8, the same "
            f"label on {np.mean(np.equal(*y_predicted)):.1%} of {len(indices)} clips"
        )
    numpy_uar, int8_uar = np.mean(uars, axis=0)
    print(f"mean UAR: {numpy_uar:.2f} in numpy, {int8_uar:.2f} in int8")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("directory", type=Path, help="a directory of speech recordings to time")
    add("--models", nargs="+", default=["large", "xl"], help="bundled names or model.npz files")
    add("--clips", type=int, default=20, help="the number of clips to time")
    add("--rounds", type=int, default=5, help="the number of timing rounds")
    add("--baseline", type=Path, metavar="CHECKOUT", help="also time another release's model")
    add("--pytorch", action="store_true", help="compare with the same layers in PyTorch")
    add("--uar", nargs="+", metavar="CORPUS", help="compare UAR with and without 8-bit weights")
    add("--uar-clips", type=int, help="the maximum per corpus (default: all)")
    options = parser.parse_args(arguments)
    paths = find_audio(options.directory)
    if not paths:
        raise SerError(f"{options.directory}: contains no audio")
    clips = load_recordings(paths[:: max(1, len(paths) // options.clips)][: options.clips])
    is_accurate = True
    for model in options.models:
        print(f"== {model}")
        feature_set = FeatureSet(load_npz_model(model).info.feature_set)
        print_sizes(model, get_layer_means(feature_set))
        compare_predict(model, clips, options)
        if options.pytorch:
            is_accurate &= compare_pytorch(feature_set, clips, options.rounds)
        if options.uar:
            compare_uar(model, options.uar, options.uar_clips)
    return 0 if is_accurate else 1


if __name__ == "__main__":
    sys.exit(run_command("encoder", main))
