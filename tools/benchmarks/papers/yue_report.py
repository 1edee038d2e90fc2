"""Tables and a plot for the experiment of Yue et al., with the published values."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import friedmanchisquare, rankdata, ranksums

from edge_ser.typing import FloatArray
from tools.benchmarks.papers.experiment import Run, format_table, save_figure
from tools.benchmarks.papers.yue import Config, Results

# MDE's mean errors, from the abstract.
PAPER_ERRORS = {
    "knn": {"enterface": 0.5270, "ravdess": 0.5044, "savee": 0.4490, "tess": 0.0420},
    "forest": {"enterface": 0.4721, "ravdess": 0.4264, "savee": 0.3283, "tess": 0.0114},
}


def format_report(results: Results, config: Config) -> str:
    return "\n".join(
        [
            "The paper's error: the search objective, on ten shuffled folds.\n",
            format_error_table(results, config.classifier),
            *format_friedman_tests(results),
            "The same masks on other folds.\n",
            format_generalisation_table(results),
        ]
    )


def collect_values(runs: list[Run], key: str) -> FloatArray:
    return np.array([run[key] for run in runs], float)


def format_error_table(results: Results, classifier: str) -> str:
    """Combine figures 5 and 6 and tables 2 to 5, with Wilcoxon's rank-sum test against MDE."""
    rows = []
    for corpus, runs_by_method in results.items():
        for method, runs in runs_by_method.items():
            errors = collect_values(runs, "error")
            paper_error = p_value = ""
            if method == "mde" and corpus in PAPER_ERRORS[classifier]:
                paper_error = f"{PAPER_ERRORS[classifier][corpus]:.4f}"
            if method != "mde" and "mde" in runs_by_method:
                mde_errors = collect_values(runs_by_method["mde"], "error")
                p_value = f"{ranksums(errors, mde_errors).pvalue:.2g}"
            summary = [f"{error:.4f}" for error in (errors.mean(), errors.min(), errors.max())]
            mask_size = f"{collect_values(runs, 'mask').sum(axis=1).mean():.1f}"
            cpu_seconds = f"{collect_values(runs, 'seconds').mean():.1f}"
            rows.append([corpus, method, paper_error, *summary, mask_size, cpu_seconds, p_value])
    header = ["corpus", "selector", "paper", "mean", "best", "worst", "features", "CPU seconds"]
    return format_table([*header, "p against MDE"], rows)


def format_friedman_tests(results: Results) -> list[str]:
    """Return a line for each corpus. The blocks are seeds, since a seed fixes the folds."""
    lines = []
    for corpus, runs_by_method in results.items():
        errors = np.array([collect_values(runs, "error") for runs in runs_by_method.values()])
        if len(errors) >= 3 and np.ptp(errors, axis=0).any():
            ranks = zip(runs_by_method, rankdata(errors, axis=0).mean(axis=1), strict=True)
            ranking = ", ".join(f"{method} {rank:.2f}" for method, rank in ranks)
            p_value = friedmanchisquare(*errors).pvalue
            lines.append(f"Mean ranks on {corpus}: {ranking} (Friedman p = {p_value:.2g}).\n")
    return lines


def format_generalisation_table(results: Results) -> str:
    def format_means(runs: list[Run], suffix: str = "") -> list[str]:
        keys = [key + suffix for key in ("error", "reshuffled", "by_speaker")]
        return [f"{collect_values(runs, key).mean():.4f}" if key in runs[0] else "" for key in keys]

    rows = []
    for corpus, runs_by_method in results.items():
        first_method_runs = next(iter(runs_by_method.values()))
        rows.append([corpus, "all 141", *format_means(first_method_runs, "_unselected")])
        rows += [[corpus, method, *format_means(runs)] for method, runs in runs_by_method.items()]
    return format_table(["corpus", "features", "search's folds", "reshuffled", "by speaker"], rows)


def plot_convergence(results: Results, path: Path) -> None:
    """Plot the mean of the runs' histories, with a band from their minimum to their maximum."""
    figure = Figure((4.8 * len(results), 3.6), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (corpus, runs_by_method) in zip(panels, results.items(), strict=True):
        for method, runs in runs_by_method.items():
            histories = collect_values(runs, "history")
            evaluations = np.arange(1, histories.shape[1] + 1)
            axes.plot(evaluations, histories.mean(axis=0), label=method)
            axes.fill_between(evaluations, histories.min(axis=0), histories.max(axis=0), alpha=0.12)
        axes.set(title=corpus, xlabel="evaluations", ylabel="least error so far")
        axes.legend(frameon=False)
    save_figure(figure, path)
