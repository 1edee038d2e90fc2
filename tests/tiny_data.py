"""A tiny subset of $SER_DATA, on which the benchmarks and recipes run in seconds."""

# Each glob pattern, and the maximum number of its files.
FILE_COUNTS = {
    "ravdess/Actor_0[1-4]/03-01-0[135]-0?-01-01-*": 20,
    "cremad/100[1-4]_DFA_[AHN]*": 12,
    "banglaser/*.opus": 2,
    "emodb/*": 2,
    "librispeech/*": 1,
    "everyday/commonvoice/*": 2,
    "everyday/speechocean/*": 2,
    "everyday/wuw/*": 2,
    "everyday/avspeech/*": 2,
    "meetings/*.opus": 1,
    "dialogues/*.flac": 1,
    "calls/harper*": 1,
    "rooms-measured/*.flac": 1,
    "cremad-listener-votes.csv": 1,
}


def use_tiny_data(data_directory, directory, monkeypatch):
    """Link the subset under `directory`, and point SER_DATA and SER_CACHE there."""
    for pattern, count in FILE_COUNTS.items():
        for path in sorted(data_directory.glob(pattern))[:count]:
            link = directory / "data" / path.relative_to(data_directory)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
    monkeypatch.setenv("SER_DATA", str(directory / "data"))
    monkeypatch.setenv("SER_CACHE", str(directory / "cache"))
