"""What each Python that the tests start runs first, since this folder is on their search path."""

import gc

# At the usual 700, large imports and compilations spend much of their time finding no garbage.
gc.set_threshold(50_000)
