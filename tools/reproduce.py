"""Reproduce the two papers' experiments. An interrupted experiment resumes from its cached runs."""

import argparse
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

# When this file runs as a script, the repository root is not on the import path.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from edge_ser.cli.common import run_command  # Limits BLAS to one thread, so it precedes numpy.
from edge_ser.io.files import write_atomically
from tools.benchmarks.papers import bao, bao_report, multimodal, yue, yue_report
from tools.benchmarks.papers.experiment import load_dataset


def run_yue(options: argparse.Namespace) -> str:
    config = yue.Config(options.classifier, options.budget, options.search_trees)
    datasets = [load_dataset(spec, "yue141", options.jobs) for spec in options.corpus]
    results = yue.run_experiment(datasets, options.methods, options.runs, config, options.out)
    yue_report.plot_convergence(results, options.out / f"yue-{options.classifier}.png")
    report = yue_report.format_report(results, config)
    write_atomically(options.out / f"yue-{options.classifier}.md", report.encode())
    return report


def run_bao(options: argparse.Namespace) -> str:
    config = bao.Config(options.budget)
    dataset = load_dataset(options.corpus, "bao144", options.jobs, bao.EMOTIONS)
    results = bao.run_experiment(dataset, options.methods, options.runs, config, options.out)
    bao_report.plot_metrics(results, options.out / "bao.png")
    report = bao_report.format_report(results)
    write_atomically(options.out / "bao.md", report.encode())
    return report


def run_speed(options: argparse.Namespace) -> str:
    dataset = load_dataset(options.corpus, "yue141", options.jobs)
    return yue.compare_fitness_speed(dataset, options.budget)


def run_multimodal(options: argparse.Namespace) -> str:
    return multimodal.compare_tuners(options.budget, options.runs)


def parse_count(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, got {text}")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    root_parser = argparse.ArgumentParser(description=__doc__)
    subparsers = root_parser.add_subparsers(required=True)

    def add_experiment(
        name: str, summary: str, run: Callable[[argparse.Namespace], str], budget: int
    ) -> argparse.ArgumentParser:
        parser = subparsers.add_parser(
            name, help=summary, formatter_class=argparse.ArgumentDefaultsHelpFormatter
        )
        parser.add_argument(
            "--budget", type=parse_count, default=budget, help="evaluations for each search"
        )
        parser.set_defaults(run=run)
        return parser

    yue_parser = add_experiment("yue", "MDE against its baselines", run_yue, yue.Config.budget)
    bao_parser = add_experiment("bao", "Im-BFOA against its baselines", run_bao, bao.Config.budget)
    speed_parser = add_experiment(
        "speed", "KnnFitness against cross_val_score", run_speed, yue.Config.budget
    )
    multimodal_parser = add_experiment(
        "multimodal", "the tuners on standard test functions", run_multimodal, 2000
    )

    corpus_help = "corpus name or path, as for train-ser"
    yue_parser.add_argument("--corpus", nargs="+", default=["ravdess", "tess"], help=corpus_help)
    bao_parser.add_argument("--corpus", default="cremad", help=corpus_help)
    speed_parser.add_argument("--corpus", default="ravdess", help=corpus_help)
    yue_parser.add_argument(
        "--classifier", choices=["knn", "forest"], default="knn", help="classifier in the fitness"
    )
    yue_parser.add_argument(
        "--search-trees", type=parse_count, default=yue.TREE_COUNT, help="trees in a forest fitness"
    )
    for parser, methods in (yue_parser, list(yue.METHODS)), (bao_parser, list(bao.METHODS)):
        parser.add_argument(
            "--methods", nargs="+", choices=methods, default=methods, help="algorithms to compare"
        )
        parser.add_argument("--out", type=Path, default="reproduction", help="output directory")
    for parser, run_count in (yue_parser, 20), (bao_parser, 1), (multimodal_parser, 50):
        parser.add_argument("--runs", type=parse_count, default=run_count, help="number of seeds")
    for parser in yue_parser, bao_parser, speed_parser:
        parser.add_argument("--jobs", type=parse_count, default=1, help="extraction processes")
    return root_parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(arguments)
    print(options.run(options), end="")
    return 0


if __name__ == "__main__":
    sys.exit(run_command("reproduce.py", main))
