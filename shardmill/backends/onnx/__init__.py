"""The back end for ONNX, in standard operators alone."""
