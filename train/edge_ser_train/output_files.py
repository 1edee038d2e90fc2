"""The files that the commands write, and what they may replace.

A report or feature table replaces only the same command's unedited output, and never an input.
Replaced models, and the unrecorded output of releases up to 0.2.0, are archived in `earlier/N`.
"""

import csv
import json
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum
from itertools import count
from pathlib import Path

from edge_ser.corpus.clips import Clip
from edge_ser.errors import SerError
from edge_ser.features.registry import FEATURE_SETS, FeatureSet
from edge_ser.io.generated_files import RECORD_FILE_NAME, GeneratedFiles
from edge_ser.tables import write_csv
from edge_ser_train.data.extraction import FeatureTable, average_by_clip
from edge_ser_train.evaluation.report import JSON_FILE, REPORT_FILES
from edge_ser_train.export.model_files import (
    LABELS_FILE,
    NPZ_FILE,
    ONNX_FILE,
    PIPELINE_FILE,
    write_model_files,
)

MODEL_FILES = (NPZ_FILE, ONNX_FILE, LABELS_FILE, PIPELINE_FILE)
ARCHIVE_DIRECTORY = "earlier"
CLIP_COLUMNS = ["path", "start", "end", "label", "speaker", "fold"]
MAX_HEADER_CHARACTERS = 1 << 20


class Command(StrEnum):
    """The source that GeneratedFiles records for a file."""

    TRAIN = "train-ser"
    EVALUATE = "ser-eval"


class OutputDirectory:
    """The `--out` directory of one run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.written_paths: list[Path] = []
        self._is_archived = False

    def check_report(self, command: Command, input_paths: Collection[Path]) -> None:
        """Raise SerError if the report of `command` would replace a file that it must not."""
        files, remedy = GeneratedFiles(self.path), "Choose another directory for --out"
        # Releases up to 0.2.0 kept no record. Their files are archived instead of being refused.
        legacy_command = _identify_report(self.path / JSON_FILE)
        for name in REPORT_FILES:
            path = self.path / name
            if not path.exists():
                continue
            if _contains_path(input_paths, path):
                raise SerError(f"{path}: is an input of this run, and would be replaced. {remedy}")
            if legacy_command is None or Path(name) in files.records or not path.is_file():
                files.check_overwrite(name, command, remedy)
            elif legacy_command != command:
                cause = f"holds the results of {legacy_command}"
                raise SerError(f"{path}: {cause}, and would be replaced. {remedy}")

    def create(self) -> None:
        """Create the directory, and raise SerError unless it is writable."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            raise SerError(f"{self.path}: cannot be written: {error.strerror}") from error

    def write_model(self, contents: Mapping[str, bytes]) -> None:
        """Write model files, after archiving a different model with its report."""
        # A pipeline.onnx that `contents` lacks is stale, and is deleted.
        if any(
            (self.path / name).exists() and (self.path / name).read_bytes() != contents.get(name)
            for name in {*contents, PIPELINE_FILE}
        ):
            _copy_to_archive(self.path, MODEL_FILES + REPORT_FILES)
            self._is_archived = True
        self.written_paths += [self.path / name for name in write_model_files(contents, self.path)]

    def write_report(self, contents: Mapping[str, bytes], command: Command) -> None:
        """Write report files, after archiving any that are not recorded as from `command`."""
        files = GeneratedFiles(self.path)
        if not self._is_archived and any(
            (self.path / name).exists() and files.get_source(name) != command for name in contents
        ):
            _copy_to_archive(self.path, contents)
        for name, content in contents.items():
            files.write(name, content, command)
            self.written_paths.append(self.path / name)


def check_feature_table(path: Path, output_directory: Path, input_paths: Collection[Path]) -> None:
    """Raise SerError if a feature table at `path` would replace a file that it must not."""
    files, remedy = GeneratedFiles(path.parent), "Choose another file for --feature-table"
    output_names = (".", RECORD_FILE_NAME, *REPORT_FILES, *MODEL_FILES)
    if _contains_path(input_paths, path):
        raise SerError(f"{path}: is an input of this run. {remedy}")
    if _contains_path([output_directory / name for name in output_names], path):
        raise SerError(f"{path}: is another output of this run. {remedy}")
    if path.exists() and not _has_feature_table_header(path):
        raise SerError(f"{path}: is not a feature table, and would be replaced. {remedy}")
    if Path(path.name) in files.records:
        files.check_overwrite(path.name, Command.TRAIN, remedy)


def write_feature_table(
    path: Path, clips: Sequence[Clip], table: FeatureTable, feature_set: str
) -> None:
    """Write each clip's mean features, after archiving an unrecorded table at `path`."""
    files = GeneratedFiles(path.parent)
    if path.exists() and files.get_source(path.name) != Command.TRAIN:
        _copy_to_archive(path.parent, [path.name])
    rows = (
        [str(clip.path), clip.start, clip.end, clip.label, clip.speaker, clip.fold]
        + [float(f"{value:.7g}") if has_speech else None for value in means.tolist()]
        for clip, means, has_speech in zip(clips, *average_by_clip(table, len(clips)), strict=True)
    )
    write_csv(path, [*CLIP_COLUMNS, *FeatureSet(feature_set).names], rows)
    files.record(path.name, Command.TRAIN)


def _copy_to_archive(directory: Path, names: Iterable[str]) -> None:
    candidates = (directory / ARCHIVE_DIRECTORY / str(index) for index in count(1))
    archive = next(path for path in candidates if not path.exists())
    archive.mkdir(parents=True)
    names = [name for name in names if (directory / name).exists()]
    for name in names:
        shutil.copy2(directory / name, archive)
    print(f"Archived the earlier {', '.join(names)} in {archive}", file=sys.stderr)


def _contains_path(paths: Iterable[Path], path: Path) -> bool:
    return any(
        path.samefile(other)
        if path.exists() and other.exists()
        else path.resolve() == other.resolve()
        for other in paths
    )


def _identify_report(path: Path) -> Command | None:
    """Return the command whose report.json schema the file has."""
    with suppress(OSError, ValueError, RecursionError):
        report = json.loads(path.read_bytes()) if path.is_file() else None
        if isinstance(report, dict) and {"protocol", "kept_features", "corpora"} <= report.keys():
            return Command.TRAIN if "recipe" in report else Command.EVALUATE
    return None


def _has_feature_table_header(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as stream:
        try:
            header = next(csv.reader([stream.readline(MAX_HEADER_CHARACTERS)]))
        except csv.Error:
            return False
    clip_columns, feature_names = header[: len(CLIP_COLUMNS)], set(header[len(CLIP_COLUMNS) :])
    all_names = {name for feature_set in FEATURE_SETS for name in FeatureSet(feature_set).names}
    return clip_columns == CLIP_COLUMNS and bool(feature_names) and feature_names <= all_names
