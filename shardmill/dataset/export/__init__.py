"""A fitted plan as an ONNX or Keras model."""
