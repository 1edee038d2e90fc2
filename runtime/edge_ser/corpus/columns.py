"""Mapping a manifest's headings to columns.

Ignoring a column such as `start_ms` or `side` would silently train on the wrong audio, so a
heading that resembles a known column is either recognised or rejected.
"""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from edge_ser.errors import SerError
from edge_ser.results import DIMENSIONS
from edge_ser.tables import find_columns, match_columns, normalise_heading

EXPECTED_HEADER = "the columns 'path' and 'label' (or 'arousal' or 'valence')"

_TIME_SUFFIX = "(time)?(in)?(s|secs?|seconds)?"
_SCALE_SUFFIX = r"\d+(to)?\d+"
_HEADING_PATTERNS = {
    "path": "((audio|wav|clip)?(path|file|filename|filepath)|audio|wav|clip|recording)s?",
    "label": "((emotion)?label|emotion)s?|class",
    "speaker": "(speaker|spkr?|talker|actor|subject|participant)(id|name|number|num|no|nr)?s?",
    "start": f"(start|begin|onset){_TIME_SUFFIX}",
    "end": f"(end|stop){_TIME_SUFFIX}",
    "fold": "(cv|k|test)?fold(id|s)?",
    "raw_format": "rawformat",
    "channel": "(audio)?(channel|chan|ch)(id|index|idx|number|num|no|nr)?|side",
    **{name: f"(mean)?{name}(mean|rating|score)?({_SCALE_SUFFIX})?" for name in DIMENSIONS},
}
# These mean start and end only as a pair: `offset` beside `duration` is a start.
_SPAN_PAIRS = (("onset", "offset"), ("from", "to"), ("tmin", "tmax"), ("xmin", "xmax"))
# Words that suggest an unrecognised heading was intended as a missing column.
_NEAR_MISS_PATTERNS = {
    "start": r"^from\b|\b(start|begin|beg|onset|offset|[tx] ?min|tstart)\b",
    "end": r"^to\b|\b(end|stop|offset|[tx] ?max|tend)\b",
    "label": r"\b(label|emotion)\b",
    "speaker": r"\b(speaker|spkr?|talker)\b",
    "channel": r"\b(channel|chan|side)\b|^(track|leg)$",
    **{name: rf"\b{name}\b" for name in DIMENSIONS},
}
# Shorter names, such as `fold`, resemble too many other words.
_SPELL_CHECKED_COLUMNS = ("label", "speaker", "channel", *DIMENSIONS)
_MIN_SPELLING_SIMILARITY = 0.8
_SCORER_INPUTS = (
    f"path|file|label|speaker|start|end|fold|channel|rawformat|(arousal|valence){_SCALE_SUFFIX}"
)


class Columns(NamedTuple):
    indices: dict[str, int]
    is_scorer_output: bool  # the table is ser-score's segments.csv
    end_is_duration: bool


def is_header(cells: Sequence[str]) -> bool:
    """Return whether `cells` name a path column and a label or rating column."""
    names = match_columns(cells, _HEADING_PATTERNS).keys()
    return "path" in names and not names.isdisjoint(("label", *DIMENSIONS))


def resolve_columns(manifest: Path, header: Sequence[str]) -> Columns:
    """Find the index of each column, or raise `SerError` if a heading is ambiguous."""
    names = set(map(normalise_heading, header))
    has_probabilities = any(heading.lower().startswith("p_") for heading in header)
    is_scorer_output = "pathchannel" in names or (
        has_probabilities and {"file", "channel"} <= names
    )
    if is_scorer_output:
        header = _mask_scorer_headings(manifest, header)
    indices = find_columns(manifest, header, _HEADING_PATTERNS)
    # Only NeMo's format, which has `audio_filepath`, specifies that these two are in seconds.
    is_nemo_span = {"audiofilepath", "offset", "duration"} <= names and "end" not in indices
    for start, end in [("offset", "duration")] if is_nemo_span else _SPAN_PAIRS:
        if "end" in indices:
            break
        pair = find_columns(manifest, header, {name: name + _TIME_SUFFIX for name in (start, end)})
        if len(pair) == 2 and indices.get("start") in (None, pair[start]):
            indices |= {"start": pair[start], "end": pair[end]}
    _reject_near_misses(manifest, header, indices)
    unscaled_dimensions = names.intersection(DIMENSIONS)
    if "confidence" in names and not is_scorer_output and unscaled_dimensions:
        dimension = min(unscaled_dimensions)
        raise SerError(
            f"{manifest}: beside 'confidence', '{dimension}' may be a model's output. If so, "
            f"delete it. If people rated it, name its scale, as in '{dimension} (-1 to 1)'"
        )
    return Columns(indices, is_scorer_output, is_nemo_span)


def _mask_scorer_headings(manifest: Path, header: Sequence[str]) -> list[str]:
    """Blank the headings of the model's outputs and the call details in segments.csv."""
    names = list(map(normalise_heading, header))
    for name, heading in zip(names, header, strict=True):
        is_second_label = name != "label" and re.search("label|correct", name)
        if is_second_label and not heading.startswith(("details_", "p_")):
            raise SerError(
                f"{manifest}: the column '{heading}' would be ignored. "
                "Put your corrections in the column 'label', and delete this one"
            )
    # `channel` is a side of the call, which may be stored in a separate mono file.
    renamed = {"pathchannel": "channel", "channel": ""} if "pathchannel" in names else {}
    return [
        renamed.get(name, heading if re.fullmatch(_SCORER_INPUTS, name) else "")
        for name, heading in zip(names, header, strict=True)
    ]


def _reject_near_misses(manifest: Path, header: Sequence[str], indices: dict[str, int]) -> None:
    for index, heading in enumerate(header):
        split_camel_case = re.sub("(?<=[a-z])(?=[A-Z])", " ", heading)
        words = " ".join(re.findall("[a-z]+", split_camel_case.lower()))
        misspelt_columns = get_close_matches(
            words, _SPELL_CHECKED_COLUMNS, cutoff=_MIN_SPELLING_SIMILARITY
        )
        for column, pattern in _NEAR_MISS_PATTERNS.items():
            if column in indices or index in indices.values():
                continue
            is_duration = column == "end" and "start" in indices and "duration" in words
            is_misspelt = column in misspelt_columns and not words.endswith("channels")  # a count
            if is_duration or is_misspelt or re.search(pattern, words):
                unit = ", with times in seconds" if column in ("start", "end") else ""
                raise SerError(
                    f"{manifest}: the column '{heading}' is not recognised. "
                    f"Provide a column '{column}'{unit}, or rename this one"
                )
    if ("start" in indices) != ("end" in indices):
        raise SerError(f"{manifest}: needs both the columns 'start' and 'end', or neither")
