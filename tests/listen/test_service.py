"""The systemd unit, and the notifications that it relies on."""

import signal
import socket
import subprocess

import pytest

from edge_ser.cli.common import EXIT_BAD_INPUT
from edge_ser.cli.listen import build_parser
from support import ROOT, find_program, get_command_path

UNIT = (ROOT / "tools/deploy/ser-listen.service").read_text()
SETTINGS = dict(line.split("=", 1) for line in UNIT.splitlines() if "=" in line)


@pytest.mark.parametrize("name", ["ser-listen", "ser-serve"])
def test_unit_passes_systemd_verification_and_security_check(tmp_path, name):
    path = tmp_path / f"{name}.service"
    unit = (ROOT / "tools/deploy" / path.name).read_text()
    path.write_text(unit.replace(f"/opt/edge-ser/bin/{name}", get_command_path(name)))
    analyze = find_program("systemd-analyze")
    verification = subprocess.run([analyze, "verify", path], capture_output=True, text=True)
    assert verification.returncode == 0
    assert path.name not in verification.stderr
    security_check = [analyze, "security", "--offline=true", "--threshold=25", path]
    assert subprocess.run(security_check, capture_output=True).returncode == 0


def test_unit_matches_command_options_and_exit_status():
    assert build_parser().parse_args(SETTINGS["ExecStart"].split()[1:]).wait
    assert SETTINGS["RestartPreventExitStatus"] == str(EXIT_BAD_INPUT)


@pytest.mark.parametrize("is_abstract", [False, True])
def test_notifier_reports_ready_watchdog_and_stopping(start_command, tmp_path_factory, is_abstract):
    address = str(tmp_path_factory.mktemp("sd") / "notify")
    if is_abstract:
        address = f"@{address}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address.replace("@", "\0"))
        systemd.settimeout(60)
        env = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "2000000"}
        listener = start_command("--input", "-", "--rate", "16000", env=env)
        listener.write(bytes(3200))
        messages = iter(lambda: systemd.recv(100), None)
        assert next(m for m in messages if m != b"WATCHDOG=1") == b"READY=1\nSTATUS=Listening"
        assert [next(messages), next(messages)] == [b"WATCHDOG=1"] * 2
        listener.process.send_signal(signal.SIGTERM)
        assert b"STOPPING=1" in messages
        assert listener.process.wait(60) == 0
