"""Finding audio files, and decoding them in blocks with libsndfile or FFmpeg.

Samples are float32 in [-1, 1], with shape (frame_count, channel_count), at the file's sample rate.
"""

from edge_ser.audio.decoders import open_audio, read_audio
from edge_ser.audio.discovery import AUDIO_SUFFIXES, find_audio
from edge_ser.audio.recording import AmbiguousFormatError, AudioError, Recording
from edge_ser.audio.source import AudioInput
from edge_ser.raw_format import RawFormat

__all__ = [
    "AUDIO_SUFFIXES",
    "AmbiguousFormatError",
    "AudioError",
    "AudioInput",
    "RawFormat",
    "Recording",
    "find_audio",
    "open_audio",
    "read_audio",
]
