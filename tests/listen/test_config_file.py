import re

import pytest

from edge_ser import SerError
from edge_ser.cli.listen import parse_options
from edge_ser.listen.broker import Broker, parse_broker, read_password
from support import ROOT


@pytest.fixture
def load_config(tmp_path):
    def parse(content, *arguments):
        path = tmp_path / "listen.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return parse_options(["--config", str(path), *arguments])

    return parse


def test_sample_config_is_valid_when_uncommented(load_config, tmp_path):
    options = load_config(
        re.sub(r"(?m)^# (\w+ = )", r"\1", (ROOT / "tools/deploy/listen.toml").read_text())
    )
    assert (options.device, options.channel, options.model) == ("USB", 0, "open")
    assert options.prior == "ordinary"
    assert options.mqtt == Broker("homeassistant.local", 1883, False, "listener")
    assert options.mqtt_ca == tmp_path / "authority.pem"


def test_command_line_overrides_config(load_config):
    options = load_config(
        'device = "USB"\nshow = "states"\nwait = true', "--show=events", "--input=-"
    )
    assert (options.show, options.wait) == ("events", True)
    assert (options.input, options.device) == ("-", None)


def test_config_accepts_bom_crlf_and_mixed_case(load_config):
    options = load_config(
        '\ufeffIdle-Seconds = "20"\r\n\r\nFORMAT = "Text"\r\nmqtt_name = "-Küche"\r\n'
    )
    assert (options.idle_seconds, options.format, options.mqtt_name) == (20, "text", "-Küche")


def test_config_model_path_is_relative_to_file(load_config, tmp_path):
    assert load_config('model = "model.npz"').model == str(tmp_path / "model.npz")


def test_config_expands_tilde_in_paths(load_config, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(home := tmp_path / "home"))
    options = load_config(
        'mqtt_ca = "~/ca.pem"\nmodel = "~/m.npz"', "--mqtt-password-file=~/secret"
    )
    assert (options.mqtt_ca, options.mqtt_password_file) == (home / "ca.pem", home / "secret")
    assert options.model == str(home / "m.npz")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('devise = "USB"', "Did you mean device"),
        ("device = USB", "line 1"),
        ("rate = 48", "rate: .* 8000 to 192000"),
        ("threshold = 'high'", "threshold"),
        ("channel = [0, 1]", "a string or a number"),
        ('wait = "no"', "true or false"),
        ('[listen]\ndevice = "USB"', r"not under \[listen\]"),
        ('[mqtt]\nhost = "hub"', "mqtt must be a string"),
        ("channel = 0\nChannel = 1", "twice"),
        ('mqtt_discovery = "a/#"', "cannot contain"),
        ('mqtt_password = "hunter2"', "SER_MQTT_PASSWORD"),
        ('mqtt = "mqtt://me:hunter2@hub"', "SER_MQTT_PASSWORD"),
        ('device = "USB"'.encode("utf-16"), "UTF-8"),
        pytest.param("#" * 2_000_000, "too large", id="huge"),
    ],
)
def test_config_error_names_file_and_cause(load_config, content, cause):
    with pytest.raises(SerError, match=f"listen.toml: .*{cause}") as error_info:
        load_config(content)
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("hub", Broker("hub", 1883, False, None)),
        ("me@hub:1884", Broker("hub", 1884, False, "me")),
        ("MQTTS://a%40b@[::1]/", Broker("::1", 8883, True, "a@b")),
    ],
)
def test_parse_broker_accepts_valid_address(address, expected):
    assert parse_broker(address) == expected


@pytest.mark.parametrize(
    "address", ["", "http://hub", "hub:port", "hub/topic", "a..b", "me:hun/ter2@hub", "me:hunter2"]
)
def test_parse_broker_error_omits_address(address):
    with pytest.raises(SerError) as error_info:
        parse_broker(address)
    assert "ter2" not in str(error_info.value)


def test_read_password_strips_only_line_ending(tmp_path):
    (tmp_path / "password").write_bytes("\ufeff pass wörd \r\n".encode())
    assert read_password(tmp_path / "password") == " pass wörd "
