"""What a report calls its rows of totals."""

import re

_TOTAL = (
    r"(sub-?)?totals?|sum|(gesamt|zwischen)?summe|gesamt(ergebnis)?|totale|totaal"
    r"|итого|合计|总计|合計"
)
# Such as "Grand total", "North Total" or "Total: all campaigns".
TOTAL_CAPTION = re.compile(rf"(.* )?({_TOTAL})( général| general| result| ?[:(].*)?", re.IGNORECASE)
# Every caption has one of these, whatever its case.
_STEMS = ("total", "totaal", "sum", "gesamt", "итого", "合计", "总计", "合計")


def may_have_caption(text: str) -> bool:
    """Whether a text may hold a caption. This is far quicker than to try each of its cells."""
    folded = text.casefold()
    return any(stem in folded for stem in _STEMS)
