"""The command-line options that the two PyTorch recipes share."""

import argparse
from pathlib import Path


def parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def create_recipe_parser(description: str | None, weights_path: Path) -> argparse.ArgumentParser:
    """Return a parser with --out, --jobs and --seed."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=weights_path, help="the .npz file to write")
    parser.add_argument("--jobs", type=parse_count, default=1, help="the CPU cores to use")
    parser.add_argument("--seed", type=int, default=0, help="seeds the weights and the batches")
    return parser
