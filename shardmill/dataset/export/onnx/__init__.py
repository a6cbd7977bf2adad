"""A fitted plan as an ONNX model, in standard operators alone."""
