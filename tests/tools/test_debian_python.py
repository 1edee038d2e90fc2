import subprocess

from support import ROOT, find_program, require
from tools.benchmarks import debian_python


def test_launcher_runs_cached_tree_with_runtime_on_path(tmp_path, monkeypatch, capsys):
    command = [find_program("dpkg"), "--print-architecture"]
    architecture = subprocess.check_output(command, text=True).strip()
    require(architecture in debian_python.ARCHITECTURES, f"{architecture} is not supported")
    triplet, loader_name, _ = debian_python.ARCHITECTURES[architecture]
    # A cached tree prevents the download. Its stub loader prints what it was started with.
    tree = tmp_path / "debian" / architecture
    loader = tree / "usr/lib" / triplet / loader_name
    loader.parent.mkdir(parents=True)
    loader.write_text('#!/bin/sh\necho "$PYTHONPATH" "$@"\n')
    loader.chmod(0o755)
    monkeypatch.setenv("SER_CACHE", str(tmp_path))

    assert debian_python.main([architecture]) == 0
    output = subprocess.check_output([capsys.readouterr().out.strip(), "-V"], text=True)
    assert output.startswith(f"{ROOT.resolve() / 'runtime'}:")
    assert output.endswith(f"{tree / 'usr/bin/python3'} -S -V\n")
