import pytest

from edge_ser import SerError
from edge_ser.listen.capture import MAX_QUEUE_SECONDS, PACKET_HEADER, PacketQueue
from edge_ser.listen.devices import (
    Device,
    DeviceUnavailableError,
    InputOptions,
    select_device,
    select_format,
)
from edge_ser.raw_format import RawFormat

USB = Device(0, "USB PnP Sound Device: Audio (hw:1,0)", 1, False)
ARRAY = Device(1, "ReSpeaker 4 Mic Array (UAC1.0): USB Audio (hw:2,0)", 6, False)
DEFAULT = Device(3, "default", 32, True)
DEVICES = [USB, ARRAY, Device(2, "sysdefault", 128, False), DEFAULT]


@pytest.mark.parametrize(
    ("query", "expected"),
    [(None, DEFAULT), ("default", DEFAULT), ("pnp USB", USB), (" array ", ARRAY), ("hw:1,0", USB)],
)
def test_select_device_matches_words_of_name(query, expected):
    assert select_device(DEVICES, query) == expected


def test_select_device_defaults_to_only_microphone():
    assert select_device([USB], None) == USB


def test_select_device_lists_candidates_for_ambiguous_query():
    with pytest.raises(SerError, match=r"(?s)several.*PnP.*ReSpeaker") as error_info:
        select_device(DEVICES, "usb")
    assert not isinstance(error_info.value, DeviceUnavailableError)


@pytest.mark.parametrize(
    ("devices", "query"), [([], None), (DEVICES, "webcam"), ([USB, ARRAY], None)]
)
def test_select_device_treats_missing_device_as_transient(devices, query):
    with pytest.raises(DeviceUnavailableError):
        select_device(devices, query)


@pytest.mark.parametrize(
    ("device", "supported_format", "channel"),
    [
        (USB, RawFormat(44100, 1, "s16"), None),
        (ARRAY, RawFormat(16000, 6, "s16"), 0),
        (DEFAULT, RawFormat(48000, 2, "s32"), 1),
        (DEFAULT, RawFormat(8000, 1, "s24"), None),
    ],
)
def test_select_format_finds_only_supported_format(device, supported_format, channel):
    assert (
        select_format(device, supported_format.__eq__, InputOptions(channel=channel))
        == supported_format
    )


def test_select_format_prefers_stereo():
    assert select_format(DEFAULT, lambda _: True, InputOptions()) == RawFormat(48000, 2, "f32")


@pytest.mark.parametrize("setting", [{"channel": 1}, {"sample_rate": 16000}, {"channel_count": 2}])
def test_select_format_rejects_unsupported_option(setting):
    with pytest.raises(SerError, match="USB PnP") as error_info:
        select_format(USB, RawFormat(48000, 1, "s16").__eq__, InputOptions(**setting))
    assert not isinstance(error_info.value, DeviceUnavailableError)


def drain_lost_seconds(packet_queue):
    return [
        PACKET_HEADER.unpack(packet_queue.packets.get())[1]
        for _ in range(packet_queue.packets.qsize())
    ]


def test_packet_queue_counts_dropped_blocks():
    packet_queue, capacity = PacketQueue(0.05), round(MAX_QUEUE_SECONDS / 0.05)
    for index in range(capacity + 7):
        packet_queue.add_block(b"", index * 0.05, overflowed=False)
    assert drain_lost_seconds(packet_queue) == [0] * capacity
    packet_queue.add_block(b"", 10.0, overflowed=False)
    packet_queue.add_block(b"", 10.05, overflowed=False)
    assert drain_lost_seconds(packet_queue) == pytest.approx([7 * 0.05, 0])


def test_packet_queue_measures_overflow_by_clock():
    packet_queue = PacketQueue(0.05)
    for now, overflowed in [(1.0, False), (1.2, False), (2.25, True)]:
        packet_queue.add_block(b"", now, overflowed)
    assert drain_lost_seconds(packet_queue) == pytest.approx([0, 0, 1.0])
