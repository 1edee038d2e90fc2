"""Rendering of report.json, report.html, predictions.csv and the console summary."""

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from edge_ser.features.glossary import describe_feature
from edge_ser.features.registry import FeatureSet
from edge_ser.model.header import ModelInfo
from edge_ser.tables import Cells, write_rows
from edge_ser_train.evaluation import plots
from edge_ser_train.evaluation.comparison import MeasureKind, get_number_format
from edge_ser_train.evaluation.metrics import NO_SPEECH, predict_classes
from edge_ser_train.evaluation.predictions import CLEAN_CONDITION, HeldOutPredictions, ModelResult

JSON_FILE, HTML_FILE, CSV_FILE = REPORT_FILES = ("report.json", "report.html", "predictions.csv")
# Columns of predictions.csv, and the attributes of Prediction that fill them.
PREDICTION_COLUMNS = {
    "answer": "label",
    "confidence": "confidence",
    "predicted_arousal": "arousal",
    "predicted_valence": "valence",
}
IMPORTANT_FEATURE_COUNT = 10


def render_report_files(report: dict[str, Any], results: Sequence[ModelResult]) -> dict[str, bytes]:
    """Return the content of each of REPORT_FILES."""
    page = render_page(report, results[-1].header)
    table = io.StringIO()
    write_rows(table, _iter_prediction_rows(results))
    return {
        JSON_FILE: json.dumps(report, indent=1).encode(),
        HTML_FILE: page.encode(errors="backslashreplace"),
        CSV_FILE: table.getvalue().encode("utf-8-sig", "backslashreplace"),
    }


def render_page(report: dict[str, Any], header: ModelInfo) -> str:
    """Return report.html for the model that `header` describes."""
    environment = Environment(
        loader=PackageLoader("edge_ser_train", "evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
    )
    selected = np.isin(range(len(header.feature_names)), header.columns)
    return environment.get_template("report.html").render(
        report=report,
        plots=plots,
        format_cells=_format_cells,
        search_lines=_format_search_lines(report),
        important_features=_list_important_features(report),
        feature_groups=[
            (group.title, int(selected[span].sum()), len(group.names))
            for group, span in FeatureSet(header.feature_set).groups
        ],
    )


def _list_important_features(report: dict[str, Any]) -> list[tuple[str, str, float]]:
    """Return the top features' names, words, and importances relative to the highest."""
    importances = (report.get("selection") or {}).get("importances") or []
    ranking = sorted(zip(importances, report["kept_features"], strict=False), reverse=True)
    return [
        (name, describe_feature(name), importance / ranking[0][0])
        for importance, name in ranking[:IMPORTANT_FEATURE_COUNT]
        if importance > 0
    ]


def _format_search_lines(report: dict[str, Any]) -> list[str]:
    """Return what the selector and the tuner chose, with the held-out score before and after."""
    lines = []
    if selection := report.get("selection"):
        counts = f"{len(report['kept_features']):,} of {report['feature_count']:,}"
        scores = _format_scores(selection, "a linear model's", "every feature")
        lines.append(f"Features ({selection['method']}): {counts} kept{scores}")
    if tuning := report.get("tuning"):
        params = ", ".join(f"{name} = {value:.3g}" for name, value in tuning["params"].items())
        scores = _format_scores(tuning, "the classifier's", "plain settings")
        lines.append(f"Settings ({tuning['method']}): {params}{scores}")
    return lines


def _format_scores(search: dict[str, Any], owner: str, baseline: str) -> str:
    before, after = search.get("score_before"), search.get("score_after")
    if before is None or after is None:
        return ""
    change = f"from {before:.1f}% with {baseline} to {after:.1f}%"
    return f"; {owner} held-out {search['metric']} went {change}"


def _get_forced_labels(held_out: HeldOutPredictions) -> list[str]:
    names = [*held_out.labels, NO_SPEECH] if held_out.labels else [""]
    return [names[index] for index in predict_classes(held_out.forced_choice[CLEAN_CONDITION])]


def _iter_prediction_rows(results: Sequence[ModelResult]) -> Iterator[Cells]:
    """Yield the header, then the last model's predictions with the others' forced choices."""
    held_out, baselines = results[-1].held_out, results[:-1]
    forced_labels = _get_forced_labels(held_out)
    baseline_labels = [_get_forced_labels(result.held_out) for result in baselines]
    yield [
        *("path", "start", "end", "corpus", "speaker", "label", "predicted"),
        *(f"p_{label}" for label in held_out.labels),
        *PREDICTION_COLUMNS,
        *(f"predicted_by_{result.name}" for result in baselines),
    ]
    for index in np.flatnonzero(held_out.test_mask).tolist():
        clip, prediction = held_out.clips[index], held_out.predictions[CLEAN_CONDITION][index]
        yield [
            *(str(clip.path), clip.start, clip.end, clip.corpus, clip.speaker, clip.label),
            forced_labels[index],
            *np.round(held_out.forced_choice[CLEAN_CONDITION][index], 5).tolist(),
            *(getattr(prediction, name, None) for name in PREDICTION_COLUMNS.values()),
            *(labels[index] for labels in baseline_labels),
        ]


def _format_cells(measure: dict[str, Any]) -> list[tuple[str, str]]:
    """Return each model's value, and its difference from the baseline with the interval."""
    spec = get_number_format(measure)
    differences = [
        f"{difference:+{spec}} ({low:+{spec}} to {high:+{spec}})"
        for difference, (low, high) in zip(
            measure["differences"], measure["intervals"], strict=True
        )
    ]
    values = [f"{value:{spec}}{measure['unit']}" for value in measure["values"]]
    return list(zip(values, ["", *differences], strict=True))


def _format_comparison(comparison: dict[str, Any]) -> list[str]:
    rows = [["", *comparison["models"]]] + [
        [measure["name"], *(" ".join(cell).strip() for cell in _format_cells(measure))]
        for measure in comparison["measures"]
        if measure["kind"] != MeasureKind.RECALL
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def format_summary(report: dict[str, Any]) -> str:
    """Return the lines that a command prints."""
    lines = _format_search_lines(report)
    if "uar" in report:
        low, high = report["uar_interval"]
        lines.append(f"UAR {report['uar']:.1f}% ({low:.1f} to {high:.1f}): {report['protocol']}")
        for group in (report["by_corpus"], report["conditions"]):
            if len(group) > 1:
                lines += [f"  {name:<12} {metrics['uar']:.1f}" for name, metrics in group.items()]
    for dimension, concordance in report["concordance"].items():
        lines.append(f"Concordance of {dimension} {concordance:.2f}: {report['protocol']}")
    if percentages := report["ordinary_speech"]:
        parts = [f"{percentage:.1f}% {label}" for label, percentage in percentages.items()]
        lines.append("Ordinary speech: " + ", ".join(parts))
    if (comparison := report.get("comparison")) and comparison["measures"]:
        if "verdict" not in report:
            # Stored models are peers, so the last one's metrics are not a headline.
            lines = [f"Tested on {report['protocol']}"]
        lines += _format_comparison(comparison)
    if "verdict" in report:
        lines.append(report["verdict"])
    return "\n".join([*lines, *report["warnings"]])
