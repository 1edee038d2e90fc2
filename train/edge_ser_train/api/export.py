"""Exporting a stored model to ONNX."""

from collections.abc import Sequence
from pathlib import Path

from edge_ser.model.licences import print_licence_notice
from edge_ser.model.loading import DEFAULT_MODEL
from edge_ser_train.export.model_files import build_stored_onnx_files
from edge_ser_train.output_files import OutputDirectory
from edge_ser_train.validation import parse_path, parse_string


def export_model(
    model: str | Path = DEFAULT_MODEL,
    *,
    out: str | Path,
    false_alarm_rate: float | None = None,
    labels: Sequence[str] = (),
    profile: str | Path | None = None,
) -> list[Path]:
    """Write a stored model as model.onnx, labels.json and pipeline.onnx, as `ser-export` does.

    Parameters
    ----------
    model : str or Path, default="open"
        A bundled model's name, or a model.npz file.
    out : str or Path
        The output directory. Different files of these names are archived in `earlier/N`.
    false_alarm_rate, labels, profile
        As for `Recognizer`. They are built into the graphs.

    Returns
    -------
    list of Path
        The files that were written.

    Raises
    ------
    SerError
        If the model is invalid or has no ONNX pipeline, or `out` holds another model.npz.
    """
    output_directory = OutputDirectory(parse_path("--out", out))
    model = parse_string("--model", model)
    profile_path = None if profile is None else parse_path("--profile", profile)
    header, contents = build_stored_onnx_files(
        model, output_directory.path, false_alarm_rate, labels, profile_path
    )
    output_directory.write_model(contents)
    print_licence_notice(header)
    return output_directory.written_paths
