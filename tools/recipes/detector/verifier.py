"""Training of the verifier, which rejects the infants' cries that the network accepts."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import nn

from edge_ser.dsp.segment import Segment
from edge_ser.errors import SerError
from edge_ser.typing import Array, FloatArray
from edge_ser.vad.detector import (
    MAX_VERIFIED_LOGIT,
    VERIFIER_PREFIX,
    Layer,
    compute_detector_inputs,
    pool_statistics,
    run_network,
)

# The network's logits of the training examples: the verified range, with a margin for more data.
MIN_TRAINING_LOGIT, MAX_TRAINING_LOGIT = (-3, MAX_VERIFIED_LOGIT + 2)
HIDDEN_SIZE = 48
BATCH_SIZE = 256
STEP_COUNT = 800
LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.1
# In standard deviations of each statistic.
INPUT_NOISE = 0.15
CRY_BATCH_FRACTION = 0.3
# The assumed probability that speech is labelled as a cry: adults talk in some recordings.
LABEL_NOISE = 0.1


def extract_statistics(segments: Iterable[Segment], network_layers: Sequence[Layer]) -> FloatArray:
    """Return the verifier's input for each segment whose logit is in the training range."""
    rows = []
    for segment in segments:
        inputs = compute_detector_inputs(segment)
        logit, activations = run_network(inputs, network_layers)
        if MIN_TRAINING_LOGIT < logit < MAX_TRAINING_LOGIT:
            rows.append(pool_statistics(inputs, activations))
    return np.array(rows)


def train_verifier(
    speech_rows: FloatArray, cry_rows: FloatArray, seed: int = 0
) -> dict[str, Array]:
    """Return the verifier's arrays, with standardisation folded into layer 0."""
    if not len(speech_rows) or not len(cry_rows):
        raise SerError(
            f"the verifier has {len(speech_rows)} examples of speech and {len(cry_rows)} of cries, "
            "expected some of each: raise --verifier-mixtures or --max-files"
        )
    statistics = np.concatenate((speech_rows, cry_rows))
    is_speech = np.arange(len(statistics)) < len(speech_rows)
    torch.manual_seed(seed)
    mean, std = statistics.mean(axis=0), statistics.std(axis=0) + 1e-3
    X_scaled, labels = torch.from_numpy((statistics - mean) / std), torch.from_numpy(is_speech)
    class_fractions = np.where(is_speech, 1 - CRY_BATCH_FRACTION, CRY_BATCH_FRACTION)
    probabilities = class_fractions / np.where(is_speech, is_speech.sum(), (~is_speech).sum())
    batches = np.random.default_rng(seed).choice(
        len(labels), (STEP_COUNT, BATCH_SIZE), p=probabilities
    )
    hidden, output = nn.Linear(len(mean), HIDDEN_SIZE), nn.Linear(HIDDEN_SIZE, 1)
    module = nn.Sequential(hidden, nn.ReLU(), output)
    optimizer = torch.optim.AdamW(module.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEP_COUNT)
    for indices in torch.from_numpy(batches):
        batch = X_scaled[indices]
        logits = module(batch + INPUT_NOISE * torch.randn_like(batch)).squeeze(1)
        cry_likelihoods = LABEL_NOISE + (1 - LABEL_NOISE) * torch.sigmoid(-logits)
        log_likelihoods = torch.where(
            labels[indices], nn.functional.logsigmoid(logits), cry_likelihoods.log()
        )
        optimizer.zero_grad()
        (-log_likelihoods.mean()).backward()
        optimizer.step()
        scheduler.step()
    hidden_weights = hidden.weight.detach().numpy().T / std[:, None]
    arrays = {
        "weights0": hidden_weights,
        "bias0": hidden.bias.detach().numpy() - mean @ hidden_weights,
        "weights1": output.weight.detach().numpy().T,
        "bias1": output.bias.detach().numpy(),
    }
    return {VERIFIER_PREFIX + key: array.copy() for key, array in arrays.items()}
