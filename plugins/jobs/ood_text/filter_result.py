"""What becomes of a text."""

from enum import IntEnum


class FilterResult(IntEnum):
    """A text is kept, or dropped by a rule. These are in the order in which the rules apply."""

    KEPT = 0
    EMPTY = 1
    IN_TRAINING_LIST = 2
    UNKNOWN_TOKEN = 3
    OTHER_LANGUAGE = 4
    NO_IPA_FOR_A_SOUND = 5
    UNKNOWN_SYMBOL = 6
    TOO_SHORT = 7
    TOO_LONG = 8
    HOLDS_WAV = 9
    OVER_THE_CAP_FOR_A_ROW = 10
    DUPLICATE = 11
    NOT_PICKED = 12

    @property
    def label(self) -> str:
        """The name under which drops are counted."""
        return self.name.lower().replace("_", " ")
