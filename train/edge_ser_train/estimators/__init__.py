"""scikit-learn estimators for tabular data. Importing any registers their skl2onnx converters."""

from edge_ser_train.estimators.converters import register_converters

register_converters()
