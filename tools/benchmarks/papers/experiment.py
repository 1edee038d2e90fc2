"""What the experiments have in common: the dataset, the cache of runs, tables and plot files."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from matplotlib.figure import Figure

from edge_ser.errors import SerError
from edge_ser.io.files import replace_atomically, write_atomically
from edge_ser.typing import Array, FloatArray
from edge_ser_train.data.extraction import extract_clip_features
from edge_ser_train.data.loading import load_corpora

Run = dict[str, Any]  # The JSON results of one method with one seed.


@dataclass(frozen=True)
class Dataset:
    """A corpus as a feature matrix, with one row for each clip that contains speech."""

    name: str
    features: FloatArray
    labels: Array
    speakers: Array | None
    silent: Array  # The labels of the clips without speech, which count as errors.

    def compute_overall_error(self, error: float) -> float:
        """Convert an error rate over the rows to an error rate over all clips."""
        row_count, silent_count = len(self.labels), len(self.silent)
        return (error * row_count + silent_count) / (row_count + silent_count)


def load_dataset(
    corpus_spec: str, feature_set: str, jobs: int, emotions: Collection[str] | None = None
) -> Dataset:
    """Extract one feature vector for each clip, or for each clip labelled one of `emotions`."""
    (corpus,) = load_corpora([corpus_spec])
    clips = [clip for clip in corpus.clips if emotions is None or clip.label in emotions]
    features, has_speech = extract_clip_features(clips, feature_set, jobs=jobs)
    labels = np.array([clip.label for clip in clips])
    speakers = [clip.speaker for clip in clips]
    return Dataset(
        corpus.name,
        features[has_speech],
        labels[has_speech],
        None if None in speakers else np.array(speakers)[has_speech],
        labels[~has_speech],
    )


def run_cached(
    run_method: Callable[[Dataset, Any, str, int], Run],
    dataset: Dataset,
    config: Any,
    method: str,
    seed: int,
    output_directory: Path,
) -> Run:
    """Return the result of `run_method`, cached on disk by `dataset`, `config`, method and seed."""
    inputs = json.dumps([joblib.hash(asdict(dataset)), asdict(config)])
    digest = hashlib.sha256(inputs.encode()).hexdigest()[:16]
    path = output_directory / "runs" / f"{method}-{seed}-{digest}.json"
    if not path.exists():
        write_atomically(path, json.dumps(run_method(dataset, config, method, seed)).encode())
    try:
        run: Run = json.loads(path.read_bytes())
    except ValueError as error:
        raise SerError(f"{path}: invalid JSON; delete the file to repeat that run") from error
    return run


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)


def save_figure(figure: Figure, path: Path) -> None:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png", dpi=100)
