"""Adapt the default model to labelled clips, and classify a recording with both models.

python examples/adapt_model.py clips.csv recording.wav
"""

import sys

from edge_ser import Recognizer, SerError
from edge_ser_train import adapt_model

manifest_path, recording_path = sys.argv[1:]
try:
    result = adapt_model("open", manifest_path, out="adapted")
except SerError as error:
    sys.exit(str(error))
print(result.report["verdict"])

# The first measure is the primary one. It is computed on held-out clips.
measure = result.report["comparison"]["measures"][0]
for model, value in zip(("open", "adapted/model.npz"), measure["values"], strict=True):
    prediction = Recognizer(model).predict_file(recording_path)
    label = prediction.label if prediction else "no speech"
    print(f"{model} ({measure['name']} {value:.1f}): {label}")
