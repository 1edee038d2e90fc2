"""pipeline.onnx, which maps samples to a prediction.

Each function mirrors the runtime function of the same name and imports its constants. A shared
array namespace would slow the runtime's optimised numpy, so tests/export checks that they agree.
"""
