"""Select features, tune an SVM and export it to ONNX, from your own table of features.

python examples/train_on_table.py features.csv model.onnx

The table has the columns `label` and `speaker`, and a numeric column for each feature.
`train-ser --feature-table` writes one.
"""

import csv
import sys
from pathlib import Path

import numpy as np
import sklearn
from skl2onnx import to_onnx
from sklearn.pipeline import Pipeline

from edge_ser_train import (
    ClippedScaler,
    DiscriminantProjection,
    FixedSizeLSSVM,
    ImBFOASearchCV,
    MDESelector,
)

table_path, onnx_path = map(Path, sys.argv[1:])
with table_path.open(encoding="utf-8-sig", newline="") as file:
    rows = list(csv.DictReader(file))
other_columns = {"path", "start", "end", "label", "speaker", "fold"}
names = [name for name in rows[0] if name not in other_columns]
rows = [row for row in rows if all(row[name] for name in names)]
X = np.array([[row[name] for name in names] for row in rows], np.float32)
y, speakers = (np.array([row[name] for row in rows]) for name in ("label", "speaker"))

# The selector is inside the search, so it never sees the speakers that validate a candidate.
pipeline = Pipeline(
    [
        ("scale", ClippedScaler()),
        ("select", MDESelector(criterion="ridge", budget=100, size_penalty=0.2, random_state=0)),
        ("project", DiscriminantProjection()),
        ("classify", FixedSizeLSSVM(gamma=1.0)),
    ]
)
bounds = {"classify__C": (0.1, 100), "classify__gamma": (0.03, 3)}
search = ImBFOASearchCV(pipeline, bounds, budget=15, scoring="balanced_accuracy", random_state=0)
with sklearn.config_context(enable_metadata_routing=True):
    search.fit(X, y, groups=speakers)

print("Kept:", *search.best_estimator_["select"].get_feature_names_out(names))
print(f"Best: {search.best_params_}, UAR {search.best_score_:.1%}")
onnx_path.write_bytes(to_onnx(search, X[:1]).SerializeToString())
