"""Tables and a plot for the experiment of Bao et al., with the published values.

Each metric is in percent, with shape (run_count, emotion_count).
"""

from collections import Counter
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import wilcoxon

from edge_ser.features.registry import FeatureSet
from edge_ser.typing import FloatArray
from tools.benchmarks.papers.bao import EMOTIONS, Results
from tools.benchmarks.papers.experiment import Run, format_table, save_figure

PAPER_RATES = {"im-bfoa": 78.1, "pso": 74.4, "svm": 72.7, "network": 68.3}


def compute_recalls(runs: list[Run]) -> FloatArray:
    """Return the paper's recognition rate."""
    return np.array([np.diag(run["confusion"]) for run in runs])


def compute_miss_rates(runs: list[Run]) -> FloatArray:
    """Return the paper's error of the first kind."""
    return 100 - compute_recalls(runs)


def compute_false_alarm_rates(runs: list[Run]) -> FloatArray:
    """Return the paper's error of the second kind: each column's sum, excluding the diagonal."""
    column_sums: FloatArray = np.array([np.sum(run["confusion"], axis=0) for run in runs])
    return column_sums - compute_recalls(runs)


METRICS = {
    "Recognition rate": compute_recalls,
    "Error of the first kind": compute_miss_rates,
    "Error of the second kind": compute_false_alarm_rates,
}


def format_report(results: Results) -> str:
    sections = ["Mean recognition rate, in percent.\n", format_summary_table(results)]
    for title, compute_metric in METRICS.items():
        rows = [
            [method, *(f"{rate:.1f}" for rate in compute_metric(runs).mean(axis=0))]
            for method, runs in results.items()
        ]
        sections += [f"{title}, in percent.\n", format_table(["method", *EMOTIONS], rows)]
    names = FeatureSet("bao144").names
    first_method_runs = next(iter(results.values()))
    counts = Counter(names[index] for run in first_method_runs for index in run["features"])
    sections.append(format_table(["feature", "splits that selected it"], counts.most_common()))
    return "\n".join(sections)


def format_summary_table(results: Results) -> str:
    """Compare each method with Im-BFOA by Wilcoxon's signed-rank test, paired by split."""
    rates = {method: compute_recalls(runs).mean(axis=1) for method, runs in results.items()}
    rows = []
    for method, runs in results.items():
        differences = rates[method] - rates.get("im-bfoa", rates[method])
        cv_accuracies = [run["cross_validated"] for run in runs if "cross_validated" in run]
        rows.append(
            [
                method,
                PAPER_RATES.get(method, ""),
                f"{rates[method].mean():.1f}",
                f"{rates[method].min():.1f} to {rates[method].max():.1f}",
                f"{np.mean(cv_accuracies):.1f}" if cv_accuracies else "",
                f"{wilcoxon(differences).pvalue:.2g}" if differences.any() else "",
            ]
        )
    header = ["method", "paper", "test", "range", "search's folds", "p against Im-BFOA"]
    return format_table(header, rows)


def plot_metrics(results: Results, path: Path) -> None:
    """Plot the paper's figure 2."""
    figure = Figure((10, 3.6), layout="constrained")
    bar_width = 0.8 / len(results)
    ticks = np.arange(len(EMOTIONS))
    panels = figure.subplots(1, len(METRICS), sharey=True)
    for axes, (title, compute_metric) in zip(panels, METRICS.items(), strict=True):
        for index, (method, runs) in enumerate(results.items()):
            offset = bar_width * (index + 0.5) - 0.4
            axes.bar(ticks + offset, compute_metric(runs).mean(axis=0), bar_width, label=method)
        axes.set_xticks(ticks, EMOTIONS)
        axes.set_title(title)
    panels[0].set_ylabel("percent")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    save_figure(figure, path)
