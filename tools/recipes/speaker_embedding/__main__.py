"""Train the speaker embedding on the corpora under $SER_DATA. Needs the `recipes` extra."""

import sys
from collections.abc import Sequence

from numpy.random import default_rng
from threadpoolctl import threadpool_limits

from edge_ser.cli.common import run_command
from edge_ser.diarization.embedding import WEIGHTS_PATH
from edge_ser.errors import require_extra
from edge_ser.io.files import write_atomically
from edge_ser.io.npz import serialize_arrays
from edge_ser_train.data.cache import get_data_directory
from tools.recipes.options import create_recipe_parser, parse_count
from tools.recipes.speaker_embedding.batches import BatchSampler
from tools.recipes.speaker_embedding.speakers import load_spectrograms


def main(arguments: Sequence[str] | None = None) -> int:
    parser = create_recipe_parser(__doc__, WEIGHTS_PATH)
    parser.add_argument("--steps", type=parse_count, default=4000, help="batches to train on")
    parser.add_argument("--pairs", type=parse_count, default=128, help="speakers in each batch")
    parser.add_argument("--max-speakers", type=parse_count, help="to load from each corpus")
    options = parser.parse_args(arguments)
    with require_extra("recipes"):
        import torch

        from tools.recipes.speaker_embedding.training import train_embedding

    options.out.parent.mkdir(parents=True, exist_ok=True)
    with threadpool_limits(1, user_api="blas"):
        torch.set_num_threads(options.jobs)
        spectrograms = load_spectrograms(get_data_directory(), default_rng(0), options.max_speakers)
        sampler = BatchSampler(spectrograms, options.pairs, default_rng(options.seed + 1))
        module = train_embedding(sampler, options.steps, options.seed)
    write_atomically(options.out, serialize_arrays(module.export_weights()))
    return 0


if __name__ == "__main__":
    sys.exit(run_command("tools.recipes.speaker_embedding", main))
