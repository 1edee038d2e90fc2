"""Model and profile files, and inference with numpy or ONNX Runtime."""
