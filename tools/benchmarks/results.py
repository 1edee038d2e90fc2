"""Render the results in docs/results.json into the README, the model cards and the docs.

    python -m tools.benchmarks.results
    python -m tools.benchmarks.accuracy open | python -m tools.benchmarks.results field
    python -m tools.benchmarks.results runs RAVDESS < run/report.json

With a section name, it first stores the JSON from standard input in that section. A page marks a
generated block with `<!-- results: NAME -->` and `<!-- end -->`.
"""

import argparse
import json
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

from matplotlib.figure import Figure

from edge_ser.io.files import replace_atomically, write_atomically
from edge_ser.model.loading import BUNDLED_MODELS, DEFAULT_MODEL
from edge_ser.results import DEFAULT_FALSE_ALARM_RATE
from edge_ser_train.evaluation.plots import draw_recall_curve
from edge_ser_train.evaluation.predictions import CURVE_RATES

ROOT = Path(__file__).parents[2]
RESULTS_FILE = "docs/results.json"
PAGE_PATTERNS = ("README.md", "docs/accuracy.md", "models/edge_ser_models/*.md")
BLOCK_PATTERN = re.compile(r"(<!-- results: ([\w ]+) -->\n).*?(<!-- end -->)", re.DOTALL)
CURVE_FILE = "docs/images/recall.png"
CORPUS_TITLES = {
    **{"ravdess": "RAVDESS", "nemo": "nEMO", "tess": "TESS", "eyase": "EYASE"},
    **{"emospeech": "EmoSpeech", "meld": "MELD"},
}
RECALL_CORPORA = ("ravdess", "nemo", "tess", "eyase")
RANKING_CORPORA = ("ravdess", "nemo", "tess", "emospeech")
EMOTIONS = ("angry", "happy", "sad")
MODEL_USES = {
    "open": "boards and calls; the default",
    "large": "a fast board or a desktop",
    "xl": "a desktop or a server",
}
RUN_KEYS = ("uar", "uar_interval", "conditions")

Results = dict[str, Any]


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    header_line, *lines = (f"| {' | '.join(row)} |\n" for row in (header, *rows))
    return "".join([header_line, "|---" * len(header) + "|\n", *lines])


def average_metric(metrics: Results, name: str, keys: Iterable[str] | None = None) -> float:
    """Return the mean of one metric over `keys`, or over all its sources or corpora."""
    return float(mean(metrics[name][key] for key in keys or metrics[name]))


def format_headlines(metrics: Results) -> list[str]:
    """Return the default false-alarm rate, each emotion's recall at that rate, and the UAR."""
    names = [*(f"recall {emotion} {DEFAULT_FALSE_ALARM_RATE}" for emotion in EMOTIONS), "uar"]
    values = [average_metric(metrics, f"false_alarms {DEFAULT_FALSE_ALARM_RATE}")]
    values += [average_metric(metrics, name, RECALL_CORPORA) for name in names]
    return [f"{value:.0f}%" for value in values]


def render_false_alarms(results: Results) -> str:
    rows = []
    for model in BUNDLED_MODELS:
        metrics = results["field"][model]
        values = [average_metric(metrics, f"false_alarms {rate}") for rate in (0.02, 0.1, 0.25)]
        values.append(max(metrics["false_alarms 0.1"].values()))
        values += [average_metric(metrics, name) for name in ("ordinary_angry", "ordinary_state")]
        rows.append([f"`{model}`", *(f"{value:.1f}%" for value in values)])
    header = ["model", "0.02 requested", "0.1", "0.25", "worst source at 0.1"]
    return format_table([*header, "labelled angry", "smoothed state"], rows)


def render_by_corpus(results: Results) -> str:
    titles = {f"recall {name} {DEFAULT_FALSE_ALARM_RATE}": f"{name} recall, %" for name in EMOTIONS}
    rows = []
    for name, title in (titles | {"uar": "UAR, %", "auc_valence": "valence AUC"}).items():
        digits = 2 if name == "auc_valence" else 0
        for model in BUNDLED_MODELS:
            values = results["field"][model][name]
            cells = (f"{values[key]:.{digits}f}" if key in values else "" for key in CORPUS_TITLES)
            rows.append([title, f"`{model}`", *cells])
    return format_table(["metric", "model", *CORPUS_TITLES.values()], rows)


def render_calls(results: Results) -> str:
    metrics, rows = results["field"][DEFAULT_MODEL], []
    for title, name, corpora, template in (
        ("AUC: angry against routine calls", "auc_ordinary", RANKING_CORPORA, "{:.2f}"),
        ("AUC: angry against neutral calls", "auc_neutral", RANKING_CORPORA, "{:.2f}"),
        ("AUC: angry against happy calls", "auc_happy", RANKING_CORPORA, "{:.2f}"),
        ("AUC: outburst against routine calls", "auc_outburst", RANKING_CORPORA, "{:.2f}"),
        ("angry calls worth hearing", "worth_hearing", RANKING_CORPORA, "{:.0f}%"),
        ("routine calls worth hearing", "routine", ["worth_hearing"], "{:.1f}%"),
        ("the same at 10 to 30 minutes", "routine", ["worth_hearing_10_to_30_minutes"], "{:.0f}%"),
        ("angry calls that reach the state `angry`", "state_angry", RECALL_CORPORA, "{:.0f}%"),
        ("happy calls that reach the state `happy`", "state_happy", RECALL_CORPORA, "{:.0f}%"),
        ("arousal ordering", "arousal_pairs", ["ravdess"], "{:.0f}%"),
    ):
        rows.append([title, template.format(average_metric(metrics, name, corpora))])
    return format_table(["metric", f"`{DEFAULT_MODEL}`"], rows)


def render_models(results: Results) -> str:
    header = ["`--model`", "use it for", "false alarms"]
    header += [*(f"{emotion} recall" for emotion in EMOTIONS), "UAR", "times real time"]
    rows = []
    for model in BUNDLED_MODELS:
        link = f"[`{model}`](models/edge_ser_models/{model}.md)"
        speed = float(format(results["speed"][model], ".2g"))  # two significant digits
        headlines = format_headlines(results["field"][model])
        rows.append([link, MODEL_USES[model], *headlines, f"{speed:,.0f}"])
    return format_table(header, rows)


def render_card(model: str, results: Results) -> str:
    false_alarms, angry, happy, sad, uar = format_headlines(results["field"][model])
    return (
        f"At a false-alarm rate of {false_alarms}, its recall on unseen corpora is {angry} for "
        f"anger, {happy} for happiness\nand {sad} for sadness. Its UAR with even priors is {uar}.\n"
    )


def plot_recall_curves(results: Results, path: Path) -> None:
    """Draw each model's recall against its measured false-alarm rate."""
    figure = Figure((12, 3), dpi=110, layout="constrained")
    for axes, model in zip(figure.subplots(1, len(BUNDLED_MODELS)), BUNDLED_MODELS, strict=True):
        metrics = results["field"][model]
        rates = [average_metric(metrics, f"false_alarms {rate}") for rate in CURVE_RATES]
        recalls = {
            emotion: [
                average_metric(metrics, f"recall {emotion} {rate}", RECALL_CORPORA)
                for rate in CURVE_RATES
            ]
            for emotion in EMOTIONS
        }
        draw_recall_curve(axes, rates, recalls)
        axes.set_title(model)
    with replace_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png")


def render_runs(results: Results) -> str:
    rows = []
    for name, run in results["runs"].items():
        clean, (low, high) = run["conditions"]["clean"], run["uar_interval"]
        rows.append(
            [
                name,
                f"{run['uar']:.1f} ({low:.1f} to {high:.1f})",
                f"{clean['answered']:.0f}",
                f"{clean['accuracy_when_answered']:.0f}",
                f"{clean['calibration_error']:.3f}",
            ]
        )
    return format_table(["run", "UAR, %", "coverage, %", "accuracy, %", "ECE"], rows)


def render_conditions(results: Results) -> str:
    rows = (
        [name, condition, f"{metrics['uar']:.1f}"]
        for name, run in results["runs"].items()
        for condition, metrics in run["conditions"].items()
        if condition != "clean"
    )
    return format_table(["run", "condition", "UAR, %"], rows)


def render_detector(results: Results) -> str:
    def format_value(title: str, value: float) -> str:
        if "ratio" in title:
            return f"{value:.2f}"
        return f"{value:,.0f}" if "real time" in title else f"{value:.1f}%"

    rows = ([title, format_value(title, value)] for title, value in results["detector"].items())
    return format_table(["test", "result"], rows)


RENDERERS: dict[str, Callable[[Results], str]] = {
    "false_alarms": render_false_alarms,
    "by_corpus": render_by_corpus,
    "calls": render_calls,
    "models": render_models,
    "runs": render_runs,
    "conditions": render_conditions,
    "detector": render_detector,
    **{f"card {model}": partial(render_card, model) for model in BUNDLED_MODELS},
}


def list_pages(root: Path) -> list[Path]:
    return [path for pattern in PAGE_PATTERNS for path in sorted(root.glob(pattern))]


def render_page(text: str, results: Results) -> str:
    """Return `text` with each generated block rendered from `results`."""
    return BLOCK_PATTERN.sub(lambda match: match[1] + RENDERERS[match[2]](results) + match[3], text)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("section", nargs="?", choices=["field", "runs", "detector", "speed"])
    parser.add_argument("name", nargs="?", help="the run's name, if the input is a report.json")
    parser.add_argument("--root", type=Path, default=ROOT, help="the repository to update")
    options = parser.parse_args(arguments)
    results_path = options.root / RESULTS_FILE
    results = json.loads(results_path.read_text())
    if options.section:
        entries = json.load(sys.stdin)
        if options.name:
            entries = {options.name: {key: entries[key] for key in RUN_KEYS}}
        results[options.section].update(entries)
        write_atomically(results_path, json.dumps(results, indent=1).encode() + b"\n")
    if options.section == "field":
        plot_recall_curves(results, options.root / CURVE_FILE)
    for path in list_pages(options.root):
        text = path.read_text()
        if (rendered := render_page(text, results)) != text:
            write_atomically(path, rendered.encode())
    return 0


if __name__ == "__main__":
    sys.exit(main())
