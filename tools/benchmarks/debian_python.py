"""Unpack Debian's Python and numpy for any architecture, and print the path of a launcher.

    python -m tools.benchmarks.debian_python amd64 [--openblas]

Packages come from this system's apt sources. Nothing is installed, and root is not needed.
Each tree is stored in edge-ser's cache directory; delete it to download it again.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from edge_ser.cli.common import run_command
from edge_ser.errors import SerError
from edge_ser_train.data.cache import get_cache_directory

ROOT = Path(__file__).resolve().parents[2]
# The multiarch triplet, the dynamic loader and the emulator of each architecture.
ARCHITECTURES = {
    "armhf": ("arm-linux-gnueabihf", "ld-linux-armhf.so.3", "qemu-arm-static"),
    "arm64": ("aarch64-linux-gnu", "ld-linux-aarch64.so.1", "qemu-aarch64-static"),
    "amd64": ("x86_64-linux-gnu", "ld-linux-x86-64.so.2", "qemu-x86_64-static"),
}


def prepare_debian_python(architecture: str, openblas: bool = False) -> Path:
    """Return a launcher that acts as `python`, with this checkout's runtime on its path."""
    if not shutil.which("apt-get"):
        raise SerError("this needs a Debian system, with apt-get")
    triplet, loader, emulator = ARCHITECTURES[architecture]
    is_native = _run_program("dpkg", "--print-architecture").strip() == architecture
    if not is_native and not shutil.which(emulator):
        raise SerError(f"{emulator} is missing. Run: sudo apt install qemu-user-static")

    tree_name = f"{architecture}-openblas" if openblas else architecture
    tree = get_cache_directory().resolve() / "debian" / tree_name
    if not tree.exists():
        blas = ["libopenblas0-pthread"] if openblas else ["libblas3", "liblapack3"]
        _unpack_packages(architecture, ["python3-numpy", *blas], tree)

    # Unpacking does not run update-alternatives, so BLAS stays in its subdirectory.
    blas_directories = ["openblas-pthread"] if openblas else ["blas", "lapack"]
    libraries = [tree / "usr/lib" / triplet / directory for directory in [*blas_directories, ""]]
    libraries.append(tree / "lib" / triplet)
    command = [
        "env",
        f"PYTHONHOME={tree / 'usr'}",
        f"PYTHONPATH={ROOT / 'runtime'}:{ROOT / 'models'}:{tree / 'usr/lib/python3/dist-packages'}",
        f"PYTHONPYCACHEPREFIX={tree / 'pycache'}",
        *([] if is_native else [emulator]),
        str(next(directory / loader for directory in libraries if (directory / loader).exists())),
        *("--library-path", ":".join(map(str, libraries))),
        *(str(tree / "usr/bin/python3"), "-S"),
    ]
    launcher = tree / "python"
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    launcher.chmod(0o755)
    return launcher


def _unpack_packages(architecture: str, packages: list[str], tree: Path) -> None:
    print(f"Fetching Debian's {architecture} packages into {tree}", file=sys.stderr)
    tree.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=tree.parent) as temporary_name:
        staging = Path(temporary_name)
        for directory in ("lists/partial", "archives/partial"):
            (staging / directory).mkdir(parents=True)
        (staging / "status").touch()
        # A private, empty package database makes apt download every dependency.
        overrides = {
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
            "Dir::State": staging,
            "Dir::State::status": staging / "status",
            "Dir::Cache": staging,
            "Acquire::Languages": "none",
        }
        apt = ["apt-get", *(f"-o{name}={value}" for name, value in overrides.items())]
        # A third-party source may lack the architecture. The download fails if that matters.
        subprocess.run([*apt, "update"], capture_output=True, check=False)
        _run_program(
            *apt, "install", "--yes", "--download-only", "--no-install-recommends", *packages
        )
        for package in sorted((staging / "archives").glob("*.deb")):
            _run_program("dpkg-deb", "--extract", str(package), str(staging / "tree"))
        (staging / "tree").rename(tree)


def _run_program(*command: str) -> str:
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode:
        raise SerError(f"{command[0]} failed:\n{process.stderr.strip()}")
    return process.stdout


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("architecture", choices=ARCHITECTURES)
    parser.add_argument("--openblas", action="store_true", help="default: the reference BLAS")
    options = parser.parse_args(arguments)

    def print_launcher() -> int:
        print(prepare_debian_python(options.architecture, options.openblas))
        return 0

    return run_command("debian_python", print_launcher)


if __name__ == "__main__":
    sys.exit(main())
