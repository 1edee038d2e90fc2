"""Selecting a capture device and its format. The capture process imports this, without numpy."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

from edge_ser.errors import SerError
from edge_ser.raw_format import RawFormat

# Native hardware rates come first, because ALSA may resample to others by linear interpolation.
PREFERRED_SAMPLE_RATES = (48000, 44100, 32000, 16000, 96000, 24000, 22050, 192000, 11025, 8000)
# Widest first, because speech from an I2S microphone is far below full scale.
PREFERRED_ENCODINGS = ("f32", "s32", "s24", "s16")


class DeviceUnavailableError(SerError):
    """A failure that may be transient. Any other SerError means an invalid setting."""


class Device(NamedTuple):
    device_index: int
    name: str
    channel_count: int
    is_default: bool


class InputOptions(NamedTuple):
    """The values of --rate, --channels, --encoding and --channel. None means unspecified."""

    sample_rate: int | None = None
    channel_count: int | None = None
    encoding: str | None = None
    channel: int | None = None

    def to_raw_format(self) -> RawFormat | None:
        """Return the format of headerless input, or None if the sample rate is unspecified."""
        if self.sample_rate is None:
            return None
        return RawFormat(self.sample_rate, self.channel_count or 1, self.encoding or "s16")


def format_devices(devices: Sequence[Device]) -> str:
    return "\n".join(
        f"  {device.name}  [default]" if device.is_default else f"  {device.name}"
        for device in devices
    )


def require_devices(devices: Sequence[Device]) -> None:
    if not devices:
        raise DeviceUnavailableError(
            "no microphone was found. Plug one in, and check that no other program is using it "
            "and that this user is in the audio group"
        )


def select_device(devices: Sequence[Device], query: str | None) -> Device:
    """Return the device named `query`, or else the only one whose name has all of its words."""
    require_devices(devices)
    if query:
        words = query.casefold().split()
        for device in devices:
            if device.name.casefold().split() == words:
                return device
        matches = [d for d in devices if all(word in d.name.casefold() for word in words)]
        problem = f"no available microphone matches {query!r}"
    else:
        matches = [device for device in devices if device.is_default or len(devices) == 1]
        problem = "there is no default microphone"
    if not matches:
        raise DeviceUnavailableError(
            f"{problem}. Plug it in, or set --device to words from one of these names:\n"
            + format_devices(devices)
        )
    if len(matches) > 1:
        raise SerError(
            f"{query!r} matches several microphones. Add a word:\n{format_devices(matches)}"
        )
    return matches[0]


def select_format(
    device: Device, is_supported: Callable[[RawFormat], bool], options: InputOptions
) -> RawFormat:
    """Return the most preferred format that the device supports and `options` allow."""
    sample_rate, channel_count, encoding, channel = options
    max_count = min(channel_count or device.channel_count, device.channel_count)
    min_count = (channel or 0) + 1
    if min_count > max_count:
        raise SerError(
            f"{device.name} has no channel {channel}: it has {max_count}, counted from 0"
        )
    # Prefer stereo, because an I2S microphone may be on either channel.
    preferred_count = min(max_count, max(min_count, 2))
    for fields in product(
        [sample_rate] if sample_rate else PREFERRED_SAMPLE_RATES,
        [channel_count]
        if channel_count
        else dict.fromkeys([preferred_count, max_count, min_count]),
        [encoding] if encoding else PREFERRED_ENCODINGS,
    ):
        if is_supported(raw_format := RawFormat(*fields)):
            return raw_format
    if sample_rate or channel_count or encoding:
        raise SerError(
            f"{device.name} does not support that --rate, --channels or --encoding. "
            "Omit them to select a supported format"
        )
    raise DeviceUnavailableError(f"{device.name} supports no common audio format")
