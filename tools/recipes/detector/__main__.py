"""Train the speech detector on the corpora under $SER_DATA. Needs the `recipes` extra."""

import sys
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from edge_ser.cli.common import run_command
from edge_ser.errors import require_extra
from edge_ser.io.files import write_atomically
from edge_ser.io.npz import load_arrays, serialize_arrays
from edge_ser.vad.detector import DETECTOR_PATH, NETWORK_LAYER_COUNT, get_layers
from edge_ser_train.data.cache import get_data_directory
from tools.recipes.detector.mixtures import generate_dataset
from tools.recipes.detector.verifier_data import (
    generate_cry_segments,
    generate_speech_segments,
    load_verifier_sources,
)
from tools.recipes.options import create_recipe_parser, parse_count


def main(arguments: Sequence[str] | None = None) -> int:
    parser = create_recipe_parser(__doc__, DETECTOR_PATH)
    parser.add_argument("--esc50", type=Path, required=True, help="a checkout of ESC-50")
    parser.add_argument("--verifier-only", action="store_true", help="keep the bundled network")
    parser.add_argument("--mixtures", type=parse_count, default=32_000, help="of each class")
    parser.add_argument("--epochs", type=parse_count, default=45, help="passes over the examples")
    parser.add_argument("--verifier-mixtures", type=parse_count, default=18_000, help="of speech")
    parser.add_argument("--max-files", type=parse_count, help="to load from each corpus")
    options = parser.parse_args(arguments)
    with require_extra("recipes"):
        import torch

        from tools.recipes.detector import verifier
        from tools.recipes.detector.training import train_detector

    options.out.parent.mkdir(parents=True, exist_ok=True)
    data_directory, max_files = get_data_directory(), options.max_files
    sources = load_verifier_sources(data_directory, options.esc50, max_files)
    with threadpool_limits(1, user_api="blas"):
        torch.set_num_threads(options.jobs)
        if options.verifier_only:
            weights = load_arrays(DETECTOR_PATH)
        else:
            examples = generate_dataset(data_directory, options.mixtures, max_files, options.jobs)
            weights = train_detector(examples, options.epochs, options.seed)
        layers = get_layers(weights, "", NETWORK_LAYER_COUNT)
        speech_segments = generate_speech_segments(sources, options.verifier_mixtures)
        speech_rows = verifier.extract_statistics(speech_segments, layers)
        cry_rows = verifier.extract_statistics(generate_cry_segments(sources), layers)
        weights |= verifier.train_verifier(speech_rows, cry_rows, options.seed)
    write_atomically(options.out, serialize_arrays(weights))
    return 0


if __name__ == "__main__":
    sys.exit(run_command("tools.recipes.detector", main))
