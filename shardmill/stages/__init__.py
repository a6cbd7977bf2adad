"""The stages of every job: which tasks they make, and in what order. A `Runner` runs those."""
