"""Out-of-distribution text for speech training: sample rows, shape them into lines, check them."""
