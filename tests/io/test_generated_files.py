import pytest

from edge_ser import SerError
from edge_ser.io import generated_files
from edge_ser.io.generated_files import RECORD_FILE_NAME, GeneratedFiles


@pytest.fixture
def directory(tmp_path):
    GeneratedFiles(tmp_path / "out").write("report.json", b"generated", "train-ser")
    return tmp_path / "out"


def test_check_overwrite_allows_absent_files_and_those_of_the_same_source(directory):
    for name in ("report.json", "absent.csv"):
        GeneratedFiles(directory).check_overwrite(name, "train-ser", "")


def test_check_overwrite_refuses_file_of_another_source(directory):
    with pytest.raises(SerError, match=r"report.json: holds the results of train-ser.*\. Remedy"):
        GeneratedFiles(directory).check_overwrite("report.json", "ser-eval", "Remedy")


@pytest.mark.parametrize("name", ["report.json", "notes.txt"])
def test_edited_or_unrecorded_file_is_protected(directory, name):
    (directory / name).write_text("edited")
    files = GeneratedFiles(directory)
    with pytest.raises(SerError, match="was not written by train-ser, or has been edited"):
        files.check_overwrite(name, "train-ser", "")
    assert not files.remove(name)
    assert (directory / name).read_text() == "edited"


def test_remove_deletes_file_and_empty_subdirectories(directory):
    GeneratedFiles(directory).write("a/b/track.txt", b"generated", "ser-score")
    assert GeneratedFiles(directory).remove("a/b/track.txt")
    assert sorted(path.name for path in directory.iterdir()) == [RECORD_FILE_NAME, "report.json"]


def test_two_instances_share_a_directory(directory):
    first, second = GeneratedFiles(directory), GeneratedFiles(directory)
    (directory / "features.csv").write_text("generated")
    first.record("features.csv", "train-ser")
    second.write("predictions.csv", b"generated", "train-ser")
    files = GeneratedFiles(directory)
    assert [files.get_source(name) for name in files.records] == ["train-ser"] * 3


@pytest.mark.parametrize("is_replaced", [False, True])
def test_interrupted_write_leaves_a_recognised_file(directory, monkeypatch, is_replaced):
    def write_and_interrupt(path, content, **options):
        if path.name == RECORD_FILE_NAME or is_replaced:
            path.write_bytes(content)
        if path.name != RECORD_FILE_NAME:
            raise KeyboardInterrupt

    monkeypatch.setattr(generated_files, "write_atomically", write_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        GeneratedFiles(directory).write("report.json", b"new", "train-ser")
    assert GeneratedFiles(directory).get_source("report.json") == "train-ser"


@pytest.mark.parametrize("content", ["", "[]", '{"report.json": 1}', '{"report.json": {}}'])
def test_damaged_record_file_protects_every_file(directory, content):
    (directory / RECORD_FILE_NAME).write_text(content)
    assert GeneratedFiles(directory).get_source("report.json") is None
