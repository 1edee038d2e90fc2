"""Export of a fitted model to model.npz, model.onnx and pipeline.onnx."""
