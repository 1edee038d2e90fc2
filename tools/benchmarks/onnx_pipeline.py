"""Compare a model's pipeline.onnx with the numpy runtime, on corpora under $SER_DATA."""

import argparse
import sys
from collections.abc import Sequence

import numpy as np

from edge_ser import Recognizer
from edge_ser.cli.common import run_command
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.io.onnx_session import create_session
from edge_ser.model.loading import (
    DEFAULT_MODEL,
    deserialize_model,
    get_onnx_output_names,
    load_npz_model,
)
from edge_ser.results import Prior
from edge_ser.typing import FloatArray
from edge_ser.vad.stream import detect_speech
from edge_ser_train.data.audio import read_resampled_clip
from edge_ser_train.data.loading import load_corpora
from edge_ser_train.evaluation.metrics import compute_uar
from edge_ser_train.export.pipeline.graph import build_pipeline_onnx
from tools.benchmarks.timing import make_batch_task, time_interleaved

TOLERANCE = 1e-3
MAX_TIMED_CLIPS = 50
NO_SPEECH = -1  # a class index that always counts as an error


class Comparison:
    """One model, loaded in both the numpy runtime and ONNX Runtime."""

    def __init__(self, model: str, prior: Prior) -> None:
        self.recognizer = Recognizer(model, prior=prior)
        self.content = build_pipeline_onnx(*deserialize_model(load_npz_model(model).content))
        ordinary_name, even_name, *_ = get_onnx_output_names(self.recognizer.info)
        self._output_names = [even_name if prior is Prior.EVEN else ordinary_name, "speech"]
        self._session = create_session(self.content)

    def run_graph(self, samples: FloatArray) -> list[FloatArray]:
        """Return the label probabilities and the speech probability."""
        outputs: list[FloatArray] = self._session.run(self._output_names, {"samples": samples})
        return outputs

    def classify_with_graph(self, samples: FloatArray) -> int:
        probabilities, speech = self.run_graph(samples)
        return int(probabilities.argmax()) if speech > 0.5 else NO_SPEECH

    def classify_with_numpy(self, samples: FloatArray) -> int:
        prediction = self.recognizer.predict(samples, SAMPLE_RATE)
        return int(np.argmax(list(prediction.probabilities.values()))) if prediction else NO_SPEECH

    def compare_segments(self, clips: Sequence[FloatArray]) -> str:
        is_close = []
        for clip in clips:
            for event in self.recognizer.predict_segments(detect_speech(clip, SAMPLE_RATE)):
                samples = clip[round(event.start * SAMPLE_RATE) : round(event.end * SAMPLE_RATE)]
                differences = self.run_graph(samples)[0] - list(event.probabilities.values())
                is_close.append(np.abs(differences).max() < TOLERANCE)
        return f"{np.mean(is_close):.1%} of {len(is_close)} segments within {TOLERANCE}"

    def compare_clips(self, clips: Sequence[FloatArray], y_true: Sequence[int]) -> str:
        y_graph = [self.classify_with_graph(clip) for clip in clips]
        y_numpy = [self.classify_with_numpy(clip) for clip in clips]
        return (
            f"UAR {compute_uar(y_true, y_graph):.1%} against {compute_uar(y_true, y_numpy):.1%}, "
            f"same label on {np.mean(np.equal(y_graph, y_numpy)):.1%} of {len(clips)} clips"
        )

    def compare_speed(self, clips: Sequence[FloatArray], round_count: int) -> str:
        tasks = {
            "graph": make_batch_task(self.run_graph, clips),
            "numpy": make_batch_task(self.classify_with_numpy, clips),
        }
        cpu_seconds = time_interleaved(tasks, round_count)
        return (
            f"{1000 * cpu_seconds['graph'] / len(clips):.2f} ms per clip, "
            f"{cpu_seconds['graph'] / cpu_seconds['numpy']:.2f} times numpy's CPU time"
        )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    # Under the ordinary prior, both predict neutral for most acted clips, which hides differences.
    parser.add_argument("--prior", type=Prior, choices=list(Prior), default=Prior.EVEN)
    parser.add_argument("--corpus", nargs="+", default=["ravdess", "cremad"])
    parser.add_argument("--clips", type=int, default=1500, help="the maximum per corpus")
    parser.add_argument("--rounds", type=int, default=5, help="the number of timing rounds")
    options = parser.parse_args(arguments)

    comparison = Comparison(options.model, options.prior)
    labels = comparison.recognizer.labels
    print(f"size: {len(comparison.content) / 1e6:.2f} MB")
    noise = np.random.default_rng(0).normal(0, 1e-3, 3 * SAMPLE_RATE).astype(np.float32)
    for name, samples in {"silence": np.zeros_like(noise), "white noise": noise}.items():
        print(f"speech: {comparison.run_graph(samples)[1]:.2f} in {name}")
    for corpus in load_corpora(options.corpus):
        labelled = [clip for clip in corpus.clips if clip.label in labels]
        indices = np.random.default_rng(0).permutation(len(labelled))[: options.clips]
        clips = [read_resampled_clip(labelled[index]) for index in indices]
        y_true = [labels.index(labelled[index].label) for index in indices]
        print(f"{corpus.name}: {comparison.compare_segments(clips)}")
        print(f"{corpus.name}: {comparison.compare_clips(clips, y_true)}")
        print(f"{corpus.name}: {comparison.compare_speed(clips[:MAX_TIMED_CLIPS], options.rounds)}")
    return 0


if __name__ == "__main__":
    sys.exit(run_command("onnx_pipeline", main))
