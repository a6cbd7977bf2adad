"""What each Python that the tests start runs first, since this folder is on their search path."""

import gc

# At the usual 700, a fifth of importing TensorFlow or compiling a kernel goes to finding no garbage.
gc.set_threshold(50_000)
