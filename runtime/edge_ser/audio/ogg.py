"""Scanning Ogg pages (RFC 3533) for chained streams and damage, which decoders do not report."""

import zlib
from dataclasses import dataclass
from typing import BinaryIO

from edge_ser.audio.recording import seek_marker

SIGNATURE = b"OggS"
_HEADER_BYTES = 27
_FLAGS_OFFSET, _BEGINNING_OF_STREAM = 5, 2
_CHECKSUM_FIELD = slice(22, 26)
_BIT_REVERSAL = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


@dataclass(frozen=True)
class OggStructure:
    """`links` are the byte ranges of the chained streams. Each is a valid file."""

    links: list[range]
    is_damaged: bool
    is_truncated: bool


def scan_pages(file: BinaryIO) -> OggStructure:
    link_starts, valid_end = [0], 0
    is_damaged, previous_begins_stream = False, True
    file.seek(0)
    while seek_marker(file, SIGNATURE):
        offset, page = file.tell(), bytearray(file.read(_HEADER_BYTES))
        page += file.read(page[-1])  # the segment table
        page += file.read(sum(page[_HEADER_BYTES:]))
        if not _has_valid_checksum(page):
            file.seek(offset + len(SIGNATURE))
            continue
        # The first pages of all tracks in a link are consecutive.
        begins_stream = bool(page[_FLAGS_OFFSET] & _BEGINNING_OF_STREAM)
        if begins_stream and not previous_begins_stream:
            link_starts.append(offset)
        is_damaged |= offset > valid_end
        previous_begins_stream, valid_end = begins_stream, file.tell()
    links = list(map(range, link_starts, [*link_starts[1:], file.tell()]))
    file.seek(valid_end)
    return OggStructure(links, is_damaged, is_truncated=file.read(len(SIGNATURE)) == SIGNATURE)


def _has_valid_checksum(page: bytearray) -> bool:
    # Ogg's CRC is zlib's with reversed bit order, and without the initial and final inversion.
    expected = page[_CHECKSUM_FIELD].translate(_BIT_REVERSAL)
    page[_CHECKSUM_FIELD] = bytes(4)
    actual = zlib.crc32(page.translate(_BIT_REVERSAL), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return actual.to_bytes(4, "big") == expected
