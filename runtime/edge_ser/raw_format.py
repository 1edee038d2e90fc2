"""The format of headerless audio. The capture process imports this, so it must not need numpy."""

import re
from typing import NamedTuple

from edge_ser.errors import SerError

# All are little-endian. s24 is packed in three bytes; s24_32 fills the lower three of four.
BYTES_PER_SAMPLE = {
    **{"u8": 1, "s16": 2, "s24": 3, "s24_32": 4, "s32": 4, "f32": 4, "f64": 8},
    **{"ulaw": 1, "alaw": 1},
}
# These have no fixed sample size, and only libsndfile decodes them.
COMPRESSED_ENCODINGS = ("gsm", "vox")
MIN_RAW_SAMPLE_RATE, MAX_RAW_SAMPLE_RATE = 8000, 192000
MAX_CHANNEL_COUNT = 64

_ALIASES = {
    **{"mono": "1", "stereo": "2", "mulaw": "ulaw", "mu-law": "ulaw", "a-law": "alaw"},
    **{"s16le": "s16", "s16_le": "s16", "s32le": "s32", "s32_le": "s32", "f32le": "f32"},
    **{"pcmu": "ulaw", "pcma": "alaw", "pcm16": "s16"},
}


def normalize_encoding(name: str) -> str:
    """Return the key of `BYTES_PER_SAMPLE` that `name` spells, such as "ulaw" for "MULAW"."""
    encoding = _ALIASES.get(name.lower(), name.lower())
    if encoding not in BYTES_PER_SAMPLE:
        raise SerError(f"encoding must be one of {', '.join(BYTES_PER_SAMPLE)}, not {name!r}")
    return encoding


class RawFormat(NamedTuple):
    """A sample rate in Hz, a count of interleaved channels, and the encoding of each sample."""

    sample_rate: int = 8000
    channel_count: int = 1
    encoding: str = "s16"

    @classmethod
    def parse(cls, text: str) -> "RawFormat":
        """Parse text such as `s16,16000,2`. Fields are optional, and may be in any order."""
        encodings = [*BYTES_PER_SAMPLE, *COMPRESSED_ENCODINGS]
        tokens = [_ALIASES.get(token, token) for token in re.findall(r"[^\s,;:]+", text.lower())]
        raw_format, parsed_fields = cls(), set()
        for token in tokens:
            value = int(token) if re.fullmatch(r"[0-9]{1,6}", token) else 0
            if token in encodings:
                raw_format = raw_format._replace(encoding=token)
                parsed_fields.add("encoding")
            elif MIN_RAW_SAMPLE_RATE <= value <= MAX_RAW_SAMPLE_RATE:
                raw_format = raw_format._replace(sample_rate=value)
                parsed_fields.add("sample_rate")
            elif 1 <= value <= MAX_CHANNEL_COUNT:
                raw_format = raw_format._replace(channel_count=value)
                parsed_fields.add("channel_count")
        if not tokens or len(parsed_fields) != len(tokens):
            raise SerError(
                f"{text!r} is not ENCODING,RATE,CHANNELS, such as s16,16000,2. The encodings are "
                f"{', '.join(encodings)}; the rate is from {MIN_RAW_SAMPLE_RATE} to "
                f"{MAX_RAW_SAMPLE_RATE} Hz"
            )
        return raw_format

    @property
    def bytes_per_frame(self) -> int:
        return self.channel_count * BYTES_PER_SAMPLE[self.encoding]

    def __str__(self) -> str:
        # ser-score stores this text in its journal's keys, so it must not change.
        channels = "mono" if self.channel_count == 1 else f"{self.channel_count} channels"
        return f"{self.sample_rate} Hz, {channels}, {self.encoding}"
