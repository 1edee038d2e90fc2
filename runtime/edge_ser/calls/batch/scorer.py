"""The object that is sent to each worker, in a local process or on a cluster."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from edge_ser.calls.channels.scoring import score_call
from edge_ser.calls.config import ScoringConfig
from edge_ser.calls.records import Call, CallScores
from edge_ser.diarization.embedding import load_embedding_network
from edge_ser.errors import SerError
from edge_ser.recognizer import Recognizer

WORKER_CRASH_SCORES = CallScores(failure="the worker died each time it scored this file")
_MAX_BATCH_BYTES = 1_000_000
_MAX_BATCH_CALLS = 32


class CallScorer:
    """Scores calls with one configuration. It is pickled without its model, which is reloaded."""

    def __init__(self, config: ScoringConfig) -> None:
        self.config = config
        self._recognizer: Recognizer | None = config.load_recognizer()
        self._model_fingerprint = self._recognizer.fingerprint

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_recognizer": None}

    @property
    def recognizer(self) -> Recognizer:
        return self._recognizer or _load_worker_recognizer(self.config, self._model_fingerprint)

    @property
    def fingerprint(self) -> str:
        """Text that changes whenever the same audio would get other scores. Journals store it."""
        config = self.config
        fields: list[object] = [self._model_fingerprint, config.prior, config.raw_format]
        fields += [config.channel, config.single_speaker, config.first_speaker]
        if config.first_speaker is not None:
            fields += [config.customer_channel, load_embedding_network().checksum]
        fields.append(len(config.channel_names) == 1)
        return " ".join(map(str, fields))

    def score(self, call: Call) -> CallScores:
        return score_call(call.paths, self.recognizer, self.config, call.direction)


def iter_batches(calls: Sequence[Call]) -> Iterator[list[Call]]:
    """Yield the calls in order, with small files batched to reduce the cost of messages."""
    batch: list[Call] = []
    for call in calls:
        batch.append(call)
        size_bytes = sum(member.size_bytes for member in batch)
        if len(batch) == _MAX_BATCH_CALLS or size_bytes >= _MAX_BATCH_BYTES:
            yield batch
            batch = []
    if batch:
        yield batch


@lru_cache(maxsize=2)
def _load_worker_recognizer(config: ScoringConfig, expected_fingerprint: str) -> Recognizer:
    recognizer = config.load_recognizer()
    if recognizer.fingerprint != expected_fingerprint:
        raise SerError("a worker's model or profile differs from the one that the run started with")
    return recognizer
