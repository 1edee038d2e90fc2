"""Show provisional predictions during speech, and the final one for each utterance.

arecord -q -t raw -f S16_LE -r 16000 | python examples/live_meter.py
"""

import sys

import numpy as np

from edge_ser import Recognizer

SAMPLE_RATE = 16000
CHUNK_BYTES = 2 * SAMPLE_RATE // 4  # a quarter of a second of 16-bit samples

stream = Recognizer().stream(SAMPLE_RATE)
while len(chunk := sys.stdin.buffer.read(CHUNK_BYTES)) == CHUNK_BYTES:
    for event in stream.feed(np.frombuffer(chunk, "<i2")):
        print(f"{event.start:.1f} to {event.end:.1f} s: {event.label}", flush=True)
    if provisional := stream.current():
        # Arousal runs from -1 to 1, and is None if the model does not predict it.
        fraction = (
            provisional.confidence if provisional.arousal is None else (provisional.arousal + 1) / 2
        )
        print(f"  |{'#' * round(20 * fraction):20}| {provisional.label}", flush=True)
for event in stream.flush():
    print(f"{event.start:.1f} to {event.end:.1f} s: {event.label}")
