"""What a report calls its rows of totals."""

import re

_TOTAL = (
    r"(sub-?)?totals?|sum|(gesamt|zwischen)?summe|gesamt(ergebnis)?|totale|totaal"
    r"|итого|合计|总计|合計"
)
# Such as "Grand total", "North Total" or "Total: all campaigns".
TOTAL_CAPTION = re.compile(rf"(.* )?({_TOTAL})( général| general| result| ?[:(].*)?", re.IGNORECASE)
