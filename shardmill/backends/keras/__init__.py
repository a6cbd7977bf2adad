"""The back end for Keras, in operations that TensorFlow has built in."""
