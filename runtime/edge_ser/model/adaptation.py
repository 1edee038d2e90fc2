"""Adapting a model's weights to a user's audio, for profiles and for `train-ser --from`.

Ordinary speech shifts the bias, and recalibrates the false-alarm rate and the priority threshold.
Labelled clips add a local correction: kernel ridge regression on the residuals of the logits, with
the squared cosine as its kernel. A linear gate switches the correction off for speech that does not
resemble the clips, so the false-alarm table stays valid there.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from edge_ser.errors import SerError
from edge_ser.io.files import compute_checksum
from edge_ser.model.aggregation import Baseline, ClipGroup, mix_segments
from edge_ser.model.agitation import scale_agitation
from edge_ser.model.classifiers import Weights, build_logit_function, build_standardiser
from edge_ser.model.decision import DecisionRule, calibrate_false_alarms, compute_margins
from edge_ser.model.header import ModelInfo
from edge_ser.model.loading import Model, deserialize_model
from edge_ser.results import CIRCUMPLEX_COORDINATES, DIMENSIONS, NEUTRAL, Prior
from edge_ser.typing import Array, FloatArray

MIN_BASELINE_SECONDS = 30.0
# The model's own false-alarm table weighs as much as this much site speech. A short sample has few
# voices, so it underestimates their spread.
TABLE_PRIOR_SECONDS = 60.0
# A call is worth hearing if its priority exceeds the agitation of this much of the site's speech.
PRIORITY_QUANTILE = 0.9
# The target logit of a clip's label, above that of the other labels that have clips.
TARGET_LOGIT = 10.0
# An emotion's minimum lead over neutral if there are no neutral clips to limit the false alarms.
EMOTION_LEAD = 1.0
# Neutral's typical lead on neutral speech, under a prior that has no false-alarm table.
NEUTRAL_LEAD = 1.0
# If neutral groups lead by less than this when left out, half of the shortfall is added to neutral.
MIN_NEUTRAL_MARGIN = 2.0
MIN_VALIDATED_GROUPS = 3
# The ridge penalty for one clip, relative to the kernel's diagonal.
RIDGE = 0.06
# The variance of a standardised feature within a group, which averaging removes from its centre.
WITHIN_GROUP_VARIANCE = 0.5
# The gate is a regression to 1 on the centres. It opens linearly between these two values.
GATE_RAMP = (0.2, 0.4)
GATE_RIDGE = 0.3
# The variance of a standardised feature outside the subspace of the SVM's projection.
RESIDUAL_VARIANCE = 0.3
# A projection's smaller singular values, relative to its largest, are mostly quantisation noise.
MIN_RELATIVE_SINGULAR_VALUE = 0.01


class Parameters(NamedTuple):
    """A model's header and weights."""

    info: ModelInfo
    weights: Weights

    def compute_logits(self, X_scaled: FloatArray) -> FloatArray:
        compute_logits = build_logit_function(self.info, self.weights)
        return np.array([compute_logits(row) for row in X_scaled], float)

    def update_weights(self, **weights: Array) -> "Parameters":
        return Parameters(self.info, {**self.weights, **weights})


class Adapter:
    """Adapts one stored model, any number of times. Features are in the order of its header."""

    def __init__(self, model: Model) -> None:
        if model.is_onnx:
            raise SerError(
                "an ONNX model cannot be adapted: use the model.npz beside it, "
                "or build the profile into the ONNX files with ser-export --profile"
            )
        self.base = Parameters(*deserialize_model(model.content))
        self._checksum = compute_checksum(model.content)

    def summarise_site(self, features: FloatArray, durations_seconds: FloatArray) -> Baseline:
        """Return the baseline for segments of ordinary speech, which are the rows of `features`."""
        info = self.base.info
        if (total_seconds := durations_seconds.sum()) < MIN_BASELINE_SECONDS:
            raise SerError(
                f"a baseline needs at least {MIN_BASELINE_SECONDS:.0f} s of ordinary speech, but "
                f"detected {total_seconds:.0f} s: five minutes is recommended"
            )
        neutral_index = _get_neutral_index(info)
        logits = self.base.compute_logits(self.standardise(features))
        centred = logits + _get_neutral_logits(info) - np.average(logits, 0, durations_seconds)
        margins = compute_margins(centred[:, info.layout.ordinary], neutral_index)
        mixtures, rows = mix_segments(features, durations_seconds, margins)
        residuals = logits[rows] - self.base.compute_logits(self.standardise(mixtures))
        return Baseline(
            mixtures, residuals.astype(np.float32), self._checksum, float(total_seconds)
        )

    def adapt(self, groups: Sequence[ClipGroup], baseline: Baseline | None = None) -> Parameters:
        """Return the model for labelled `groups`, which may be empty, and any site `baseline`."""
        model, output_map = _add_outputs(self.base, groups)
        if baseline is None:
            return self._add_correction(model, groups) if groups else model
        _get_neutral_index(model.info)
        X_site, residuals = self.standardise(baseline.features), np.zeros(())
        is_same_model = baseline.model_checksum == self._checksum
        if is_same_model and baseline.logit_residuals.shape[1] == len(output_map):
            residuals = baseline.logit_residuals @ output_map
        logits = model.compute_logits(X_site) + residuals
        shift = _get_neutral_logits(model.info) - logits.mean(axis=0)
        model = model.update_weights(bias=model.weights["bias"] + shift)
        calibrate = partial(_calibrate_on_site, model.info, baseline.duration_seconds)
        model = Parameters(calibrate(logits + shift), model.weights)
        if not groups:
            return model
        model = self._add_correction(model, groups, X_site.mean(axis=0, keepdims=True))
        return Parameters(calibrate(model.compute_logits(X_site) + residuals), model.weights)

    def standardise(self, features: Sequence[FloatArray] | FloatArray) -> FloatArray:
        standardise = build_standardiser(self.base.info.columns, self.base.weights)
        return np.array([standardise(row) for row in features], np.float32)

    def _add_correction(
        self, model: Parameters, groups: Sequence[ClipGroup], *fixed_points: FloatArray
    ) -> Parameters:
        """Fit the local correction. It is 0 at `fixed_points`, and at any earlier centres."""
        centres = self.standardise([group.features for group in groups])
        earlier = model.weights.get("centres", centres[:0]).astype(np.float32)
        model = model.update_weights(**self._fit_gate(model.info, np.vstack([earlier, centres])))
        logits = model.compute_logits(centres)
        targets = _compute_targets(model.info, groups, logits)
        centres = np.vstack([earlier, *fixed_points, centres]).astype(np.float16)
        padding = (len(centres) - len(groups), 0)
        counts = np.pad([float(group.clip_count) for group in groups], padding, "mean")
        inverse = np.linalg.inv(_build_kernel(centres.astype(float), counts))
        rows = slice(padding[0], None)
        # Ridge regression's leave-one-out predictions have a closed form.
        held_out = (
            targets - inverse[rows, rows] @ (targets - logits) / inverse.diagonal()[rows, None]
        )
        targets += _compute_neutral_boost(model.info, groups, held_out)
        coefficients = inverse[:, rows] @ (targets - logits)
        coefficients[: len(earlier)] += model.weights.get("centre_coefficients", 0)
        return model.update_weights(
            centres=centres, centre_coefficients=coefficients.astype(np.float32)
        )

    def _fit_gate(self, info: ModelInfo, centres: FloatArray) -> dict[str, Array]:
        """Return a linear function that is over 1 near `centres`, and under 0 on other speech.

        It is a ridge regression in the Mahalanobis metric of the training data. A model without a
        false-alarm table has no rate to keep, so its gate is always open.
        """
        if info.false_alarm_rate is None or "projection" not in self.base.weights:
            return {"gate": np.zeros(centres.shape[1], np.float32), "gate_bias": np.array(1.0)}
        axes, variances = self._principal_components
        whitened = centres - centres @ axes * (variances / (variances + RESIDUAL_VARIANCE)) @ axes.T
        kernel = whitened @ centres.T
        kernel += np.diag(GATE_RIDGE * kernel.diagonal() + 1e-9)
        direction = np.linalg.solve(kernel, np.ones(len(centres))) @ whitened
        low, high = GATE_RAMP
        gate = (direction / (high - low)).astype(np.float32)
        return {"gate": gate, "gate_bias": np.array(-low / (high - low))}

    @cached_property
    def _principal_components(self) -> tuple[FloatArray, FloatArray]:
        """The training data's principal axes and variances, recovered from the support vectors."""
        weights = self.base.weights
        projection = weights["projection"] * weights["projection_scale"]
        basis, singular_values, rotation = np.linalg.svd(projection, full_matrices=False)
        rank = np.count_nonzero(singular_values > MIN_RELATIVE_SINGULAR_VALUE * singular_values[0])
        vectors = weights["vectors"] * weights["vectors_scale"]
        coordinates = vectors @ rotation[:rank].T / singular_values[:rank]
        variances, axes = np.linalg.eigh(coordinates.T @ coordinates / len(coordinates))
        return basis[:, :rank] @ axes, variances.clip(0)


def _add_outputs(model: Parameters, groups: Sequence[ClipGroup]) -> tuple[Parameters, FloatArray]:
    """Add new labels, at the old ones' mean logit, and new dimensions, at 0.

    Also return the matrix from the old layout to the new one.
    """
    old = model.info
    labels = sorted({*old.labels, *(group.label for group in groups)} - {""})
    rated = {*old.dimensions, *(name for group in groups for name in group.ratings)}
    new = replace(old, labels=labels, dimensions=[name for name in DIMENSIONS if name in rated])
    label_map = _align_names(old.labels, new.labels)
    label_map[:, ~label_map.any(axis=0)] = 1 / max(len(old.labels), 1)
    output_map = np.zeros((old.layout.size, new.layout.size))
    output_map[old.layout.ordinary, new.layout.ordinary] = label_map
    output_map[old.layout.even, new.layout.even] = label_map
    dimension_map = _align_names(old.dimensions, new.dimensions)
    output_map[old.layout.dimensions, new.layout.dimensions] = dimension_map
    if old.ordinary_logits:
        new = replace(new, ordinary_logits=(old.ordinary_logits @ label_map).round(2).tolist())
    weights = dict(model.weights)
    for name in ("calibration_matrix", "bias", "adaptation", "centre_coefficients"):
        if name in weights:
            weights[name] = (weights[name] @ output_map).astype(weights[name].dtype)
    return Parameters(new, weights), output_map


def _get_neutral_index(info: ModelInfo) -> int:
    if NEUTRAL not in info.labels:
        raise SerError(f"the model {info.name} has no 'neutral' label for ordinary speech")
    return info.labels.index(NEUTRAL)


def _get_neutral_logits(info: ModelInfo) -> FloatArray:
    """Return the logits of typical neutral speech, in the model's layout. Neutral's own are 0."""
    logits = np.zeros(info.layout.size)
    logits[info.layout.priors] = [-NEUTRAL_LEAD * (label != NEUTRAL) for label in info.labels * 2]
    if info.ordinary_logits:
        table_mean = np.mean(info.ordinary_logits, axis=0)
        logits[info.layout.ordinary] = table_mean - table_mean[info.labels.index(NEUTRAL)]
    return logits


def _calibrate_on_site(info: ModelInfo, duration_seconds: float, logits: FloatArray) -> ModelInfo:
    """Return `info` with the false-alarm table and priority threshold for the site's `logits`."""
    layout = info.layout
    rows, weights = logits[:, layout.ordinary], np.full(len(logits), duration_seconds / len(logits))
    if len(table := np.array(info.ordinary_logits)):
        rows = np.vstack([rows, table - table.mean(axis=0) + rows.mean(axis=0)])
        weights = np.append(weights, np.full(len(table), TABLE_PRIOR_SECONDS / len(table)))
    info = calibrate_false_alarms(info, rows, weights)
    # The false-alarm rate replaces the ordinary prior's confidence threshold.
    even_threshold = info.get_threshold(Prior.EVEN)
    info = replace(info, has_ordinary_prior=True, threshold=0.0, even_threshold=even_threshold)
    if layout.dimension_count == len(DIMENSIONS):
        agitations = [scale_agitation(*row) for row in logits[:, layout.dimensions].clip(-1, 1)]
        threshold = round(float(np.quantile(agitations, PRIORITY_QUANTILE)), 3)
        info = replace(info, priority_threshold=threshold)
    return info


def _compute_label_targets(
    info: ModelInfo, one_hot: FloatArray, logits: FloatArray, prior: Prior
) -> FloatArray:
    """Return the targets for one prior's `logits`, up to a common shift of each row."""
    offsets = DecisionRule(info, prior).logit_offsets
    if NEUTRAL not in info.labels:
        return TARGET_LOGIT * one_hot
    neutral_index, has_clips = info.labels.index(NEUTRAL), one_hot.any(axis=0)
    # These are relative to neutral, after the decision rule's offsets.
    typical = _get_neutral_logits(info)[info.layout.get_prior_slice(prior)] + offsets
    typical -= typical[neutral_index]
    current = logits + offsets - (logits + offsets)[:, neutral_index, None]
    if has_clips[neutral_index]:
        # A label without clips keeps its typical distance from neutral, so neutral clips alone
        # remove a voice's offset without suppressing its emotions.
        targets = TARGET_LOGIT * one_hot
        targets = np.where(has_clips, targets, targets[:, neutral_index, None] + typical)
    else:
        leads = np.maximum(current, EMOTION_LEAD)
        targets = np.where(one_hot > 0, leads, typical - EMOTION_LEAD * has_clips)
    return targets - offsets


def _compute_targets(
    info: ModelInfo, groups: Sequence[ClipGroup], logits: FloatArray
) -> FloatArray:
    """Return each group's target logits. Where it has no label or rating, they are `logits`."""
    targets, one_hot = logits.copy(), _align_names([group.label for group in groups], info.labels)
    is_labelled = one_hot.any(axis=1)
    for prior in Prior if is_labelled.any() else ():
        columns = info.layout.get_prior_slice(prior)
        label_targets = _compute_label_targets(info, one_hot, logits[:, columns], prior)
        # The softmax ignores a common shift, so choose the one with the smallest residuals.
        label_targets += (logits[:, columns] - label_targets).mean(axis=1, keepdims=True)
        targets[is_labelled, columns] = label_targets[is_labelled]
    for row, group in zip(targets, groups, strict=True):
        coordinates = zip(DIMENSIONS, CIRCUMPLEX_COORDINATES.get(group.label, ()), strict=False)
        ratings = dict(coordinates) | group.ratings
        for column, name in zip(info.layout.dimension_indices, info.dimensions, strict=True):
            row[column] = ratings.get(name, row[column])
    return targets


def _align_names(row_names: Sequence[str], column_names: Sequence[str]) -> FloatArray:
    """Return the matrix that is 1 where a row's name is a column's, and 0 elsewhere."""
    is_equal: Array = np.equal.outer(np.array(row_names, object), np.array(column_names, object))
    return is_equal.astype(float)


def _compute_neutral_boost(
    info: ModelInfo, groups: Sequence[ClipGroup], held_out_logits: FloatArray
) -> FloatArray:
    """Return a shift of the targets that limits false alarms if the labels are hard to separate."""
    boost = np.zeros(info.layout.size)
    is_neutral = np.array([group.label == NEUTRAL for group in groups])
    if info.has_ordinary_prior and MIN_VALIDATED_GROUPS <= is_neutral.sum() < len(groups):
        neutral_index = info.labels.index(NEUTRAL)
        logits = (
            held_out_logits[is_neutral, info.layout.ordinary] + DecisionRule(info).logit_offsets
        )
        shortfall = MIN_NEUTRAL_MARGIN + compute_margins(logits, neutral_index).mean()
        boost[neutral_index] = np.clip(shortfall / 2, 0, MIN_NEUTRAL_MARGIN)
    return boost


def _build_kernel(centres: FloatArray, counts: FloatArray) -> FloatArray:
    """Return the kernel of `add_local_correction` between the centres, with the ridge penalty."""
    products = centres @ centres.T
    # The correction applies to single clips, whose norms exceed those of the groups' means.
    norms = products.diagonal() + WITHIN_GROUP_VARIANCE * centres.shape[1] * (1 - 1 / counts)
    kernel: FloatArray = np.maximum(products, 0) ** 2 / (norms[:, None] + 1)
    return kernel + np.diag(RIDGE / counts * kernel.diagonal() + 1e-9)
