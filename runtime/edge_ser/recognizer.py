"""The Python API: prediction for utterances, files and streams, and enrolment."""

import shlex
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from edge_ser.audio import AudioInput, open_audio
from edge_ser.audio.downmix import Downmixer
from edge_ser.dsp.framing import SAMPLE_RATE
from edge_ser.dsp.segment import Segment
from edge_ser.errors import SerError
from edge_ser.features.registry import FeatureSet, uses_pretrained_encoder
from edge_ser.io.files import compute_checksum
from edge_ser.model.adaptation import Adapter
from edge_ser.model.agitation import PRIORITY_THRESHOLD
from edge_ser.model.classifiers import Weights
from edge_ser.model.decision import DecisionRule
from edge_ser.model.enrolment import Enrolment, describe_omitted_labels
from edge_ser.model.loading import (
    DEFAULT_MODEL,
    Model,
    deserialize_model,
    load_model,
    serialize_model,
)
from edge_ser.model.profile import Profile
from edge_ser.results import NEUTRAL, Event, Prediction, Prior
from edge_ser.stream import Stream
from edge_ser.typing import FloatArray
from edge_ser.vad.detector import load_speech_detector
from edge_ser.vad.stream import SegmentStream, detect_speech

MALLOC_WARMUP_BYTES = 3 << 20


class _ScoredSegment(NamedTuple):
    start: float
    end: float
    duration_seconds: float
    outputs: FloatArray


class Recognizer:
    """A speech emotion recognizer. It is immutable, thread-safe and picklable.

    Parameters
    ----------
    model : str or Path, optional
        "open" (the default), "large", "xl", or the path of a model.npz or model.onnx.
    profile : str, Path or Profile, optional
        A household's or a site's profile from `enrol`, or its path.
    threshold : float, optional
        The confidence, from 0 to 1, below which the label is "uncertain". By default, the model's.
    prior : {"ordinary", "even"}
        The class prior: mostly neutral as in conversation, or uniform.
    false_alarm_rate : float, optional
        The fraction of ordinary speech that gets an emotion label, between 0 and 1. A higher rate
        detects more emotions. By default, the model's, which is 0.1 for the bundled ones.
    labels : collection of str, optional
        The emotions to choose from, in addition to neutral. The others get probability 0, and the
        false-alarm rate still holds.
    int8 : bool, default=False
        Run Whisper's encoder with 8-bit weights in ONNX Runtime, which is faster. A model without
        an encoder is unaffected.

    Attributes
    ----------
    info : ModelInfo
        The model's header, adapted to any profile.
    labels : tuple of str
        The emotions that the model predicts.
    decision_rule : DecisionRule
        The resolved `prior`, `threshold` and `false_alarm_rate`, which are also attributes.
    priority_threshold : float
        The priority from which a call is worth hearing. A site baseline makes it the site's own.
    fingerprint : str
        Identifies the model, profile, speech detector and decision rule.

    Raises
    ------
    SerError
        Here and in every method, for an invalid argument or a file that cannot be read.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        profile: str | Path | Profile | None = None,
        threshold: float | None = None,
        prior: str = Prior.ORDINARY,
        false_alarm_rate: float | None = None,
        labels: Collection[str] = (),
        int8: bool = False,
    ) -> None:
        self._int8 = int8
        self._base_model = self._model = load_model(model)
        self.info = self._model.info
        self._feature_set = self._load_feature_set(model)
        self._feature_shift: FloatArray | None = None
        profile_content = b"" if profile is None else self._apply_profile(profile, model)
        self.labels = tuple(self.info.labels)
        rule = DecisionRule(self.info, prior, threshold, false_alarm_rate, labels)
        self.decision_rule, self.false_alarm_rate = rule, rule.false_alarm_rate
        self.prior, self.threshold = rule.prior, rule.threshold
        site_threshold = self.info.priority_threshold
        self.priority_threshold = PRIORITY_THRESHOLD if site_threshold is None else site_threshold
        # Adapted weights may round differently on another machine, so their inputs are hashed.
        settings = f"{rule.false_alarm_rate} {rule.label_offsets.tolist()}".encode()
        checksum = compute_checksum(self._base_model.content + profile_content + settings)
        self.fingerprint = f"{checksum}-{load_speech_detector().checksum}-{prior}-{self.threshold}"
        if int8 and uses_pretrained_encoder(self.info.feature_set):
            self.fingerprint += "-int8"

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_feature_set": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._feature_set = self._load_feature_set(self.info.name)

    def predict(self, samples: ArrayLike, rate: float) -> Prediction | None:
        """Predict the emotion of one utterance.

        Parameters
        ----------
        samples : array_like, shape (sample_count,)
            One channel of integers or floats, at any gain.
        rate : float
            The sample rate in Hz, from 1,000 to 384,000.

        Returns
        -------
        Prediction or None
            The duration-weighted mean over the speech segments, or None if there are none.
        """
        return self._pool_segments(self._score_segments(detect_speech(samples, rate)))

    def predict_file(self, path: AudioInput, *, channel: int | None = None) -> Prediction | None:
        """Predict one emotion for all the speech in a file.

        Parameters
        ----------
        path : str, Path or binary file
            An audio or video file. An open file is read from its start, and is left open.
        channel : int, optional
            The channel's index, from 0. By default, the channels are downmixed.

        Returns
        -------
        Prediction or None
            As for `predict`.
        """
        return self._pool_segments(self._score_file(path, channel))

    def file_events(self, path: AudioInput, *, channel: int | None = None) -> list[Event]:
        """Predict the emotion of each speech segment in a file.

        Parameters
        ----------
        path, channel
            As for `predict_file`.

        Returns
        -------
        list of Event
            In time order.
        """
        return [self._make_event(scored) for scored in self._score_file(path, channel)]

    def stream(self, rate: float, encoding: str | None = None) -> Stream:
        """Return a new `Stream` for one channel of live audio at `rate` Hz.

        With an `encoding`, such as "ulaw", "alaw" or "s16", the stream also takes bytes.
        """
        return Stream(self.predict_segments, SegmentStream(rate), encoding)

    def enrol(
        self,
        recordings: Iterable[tuple[ArrayLike, float] | tuple[ArrayLike, float, str]] = (),
        *,
        ordinary: Iterable[tuple[ArrayLike, float]] | None = None,
        add_to: str | Path | Profile | None = None,
    ) -> Profile:
        """Learn a household's voices, or a site's ordinary speech.

        Parameters
        ----------
        recordings : iterable of (samples, rate, label) or (samples, rate)
            Sentences by any number of people, with at least two for each label. Three from each
            person for each label is recommended. Without a label, a sentence is neutral.
        ordinary : iterable of (samples, rate), optional
            The site's everyday audio, with at least 30 s of speech. It sets the baseline.
        add_to : str, Path or Profile, optional
            A profile to extend, which is not modified. `ordinary` replaces its baseline.

        Returns
        -------
        Profile
            For the `profile` parameter of another recognizer.
        """
        enrolment = self.start_enrolment(None if add_to is None else _load_profile(add_to))
        for index, (samples, rate, *labels) in enumerate(recordings):
            label = labels[0] if labels else NEUTRAL
            enrolment.add_recording(samples, rate, label, f"recording {index}")
        for samples, rate in ordinary or ():
            enrolment.add_ordinary_segments(detect_speech(samples, rate))
        profile = enrolment.build_profile(with_baseline=ordinary is not None)
        if omitted_labels := enrolment.list_omitted_labels(profile):
            raise SerError(describe_omitted_labels(omitted_labels))
        return profile

    def start_enrolment(self, profile: Profile | None = None) -> Enrolment:
        """Return the incremental form of `enrol`. It ignores this recognizer's own profile."""
        return Enrolment(self._base_model, self._create_feature_set().extract, profile)

    def features(self, samples: ArrayLike, rate: float) -> FloatArray | None:
        """Extract one utterance's feature vector.

        Parameters
        ----------
        samples, rate
            As for `predict`.

        Returns
        -------
        ndarray of shape (feature_count,) or None
            In the order of `info.feature_names`, or None if there is no speech.
        """
        if not (segments := detect_speech(samples, rate)):
            return None
        vectors = list(map(self._create_feature_set().extract, segments))
        durations_seconds = [segment.duration_seconds for segment in segments]
        mean: FloatArray = np.average(vectors, 0, durations_seconds).astype(np.float32)
        return mean

    def classify(self, features: ArrayLike) -> FloatArray:
        """Compute the probabilities for one feature vector.

        Parameters
        ----------
        features : array_like, shape (feature_count,)
            In the order of `info.feature_names`.

        Returns
        -------
        ndarray of shape (label_count,)
            In the order of `labels`.
        """
        vector = np.asarray(features, np.float32)
        if vector.shape != (feature_count := len(self.info.feature_names),):
            raise SerError(
                f"features must be one vector of {feature_count} values, as features() "
                f"returns, not an array of shape {vector.shape}"
            )
        return self.decision_rule.compute_probabilities(self.compute_outputs(vector))

    def compute_outputs(self, features: FloatArray) -> FloatArray:
        """Return the unpooled outputs for one feature vector, ordered as in `info.layout`."""
        if self._feature_shift is not None:
            features = features - self._feature_shift
        return self._model.compute_outputs(features)

    def export_weights(self) -> Weights:
        """Return a model.npz's weights for `info`, with any profile folded into them."""
        _, weights = deserialize_model(self._model.content)
        if self._feature_shift is not None:
            weights["mean"] = weights["mean"] + self._feature_shift[self.info.columns]
        return weights

    def predict_segments(self, segments: Iterable[Segment]) -> list[Event]:
        """Return an event for each segment from `edge_ser.vad`."""
        return [self._make_event(scored) for scored in self._score_segments(segments)]

    def _score_segments(self, segments: Iterable[Segment]) -> list[_ScoredSegment]:
        return [
            _ScoredSegment(
                segment.start,
                segment.end,
                segment.duration_seconds,
                self.compute_outputs(self._feature_set.extract(segment)),
            )
            for segment in segments
        ]

    def _score_file(self, path: AudioInput, channel: int | None) -> list[_ScoredSegment]:
        name = path if isinstance(path, str | Path) else getattr(path, "name", "the open file")
        with open_audio(path) as recording:
            if channel is not None and not 0 <= channel < recording.channel_count:
                raise SerError(
                    f"{name}: has no channel {channel}: "
                    f"it has {recording.channel_count}, counted from 0"
                )
            try:
                stream = SegmentStream(recording.sample_rate, live=False)
            except SerError as error:
                raise SerError(f"{name}: {error}") from error
            downmixer, scored_segments = Downmixer(), []
            for block in recording.iter_blocks():
                channels = block if channel is None else block[:, channel, None]
                mono = downmixer.downmix(channels, recording.sample_rate)
                scored_segments += self._score_segments(stream.feed(mono))
        scored_segments += self._score_segments(stream.flush())
        return [scored for scored in scored_segments if scored.start not in stream.retracted_starts]

    def _pool_segments(self, scored_segments: Sequence[_ScoredSegment]) -> Prediction | None:
        if not scored_segments:
            return None
        outputs = np.array([scored.outputs for scored in scored_segments])
        durations_seconds = [scored.duration_seconds for scored in scored_segments]
        return self.decision_rule.predict(outputs, durations_seconds)

    def _make_event(self, scored: _ScoredSegment) -> Event:
        return Event(**vars(self._pool_segments([scored])), start=scored.start, end=scored.end)

    def _create_feature_set(self, columns: Sequence[int] | None = None) -> FeatureSet:
        if not self._int8:
            return FeatureSet(self.info.feature_set, columns)
        from edge_ser.features.whisper.int8 import Int8FeatureSet

        return Int8FeatureSet(self.info.feature_set, columns)

    def _load_feature_set(self, model: str | Path | None) -> FeatureSet:
        # Freeing a block of this size raises glibc's mmap and trim thresholds. Otherwise every
        # segment's temporary arrays cause new page faults, which halves the throughput.
        np.empty(MALLOC_WARMUP_BYTES, np.uint8)
        try:
            feature_names = FeatureSet(self.info.feature_set).names
        except SerError as error:
            raise SerError(f"{model}: {error}") from error
        if list(feature_names) != self.info.feature_names:
            raise SerError(f"{model}: it uses features that this release does not have")
        feature_set = self._create_feature_set(self.info.columns)
        # A warm-up run moves any download or missing-extra error to start-up.
        feature_set.extract(Segment(np.sin(np.arange(SAMPLE_RATE // 4, dtype=np.float32) / 10)))
        return feature_set

    def _apply_profile(self, source: str | Path | Profile, model: str | Path | None) -> bytes:
        """Adapt the model, and return the profile's content."""
        profile = _load_profile(source)
        if not profile.is_compatible(self.info):
            path = "PROFILE" if isinstance(source, Profile) else str(source)
            command = ["ser-enrol", "--model", str(model or DEFAULT_MODEL), "--out", path]
            raise SerError(
                f"{path}: made for a model with other features. "
                f"Enrol again: {shlex.join(command)} --replace"
            )
        if profile.feature_names:
            aligned = profile.align_features(self.info.feature_names)
            try:
                parameters = Adapter(self._model).adapt(aligned.groups, aligned.baseline)
            except SerError as error:
                raise SerError(f"{model}: {error}") from error
            self._model = Model.from_bytes(serialize_model(*parameters))
            self.info = self._model.info
        elif self.info.neutral_mean:
            self._feature_shift = profile.compute_feature_shift(self.info)
        else:
            raise SerError(f"{model}: it has no 'neutral' label, so it cannot use this profile")
        return profile.to_bytes()


def _load_profile(source: str | Path | Profile) -> Profile:
    return source if isinstance(source, Profile) else Profile.load(source)
