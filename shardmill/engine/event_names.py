"""The names of the columns of events, and of the annotations that row rules look for."""

KEY, TIME, ROW = "key", "time", "row"
# A key's place in its column's codebook. Only a key that has none is spelt out.
CODE = "code"
# The place in the recipe's `core` of the column for which a row was dropped.
CORE = "core"
SESSION = "session"
LAST_ROWS = "last rows"
GROUP_END = "group end"
NEGATIVES = "negatives"


def length_of(history: str) -> str:
    """The annotation with the number of rows that a history could hold."""
    return f"length.{history.removeprefix('history.')}"


def credited(label: str) -> str:
    """The annotation with a label from a second log. It is null where no event is credited."""
    return f"label.{label}"


def drawn_with(column: str) -> str:
    """The annotation with the values that a column has for a row's drawn items."""
    return f"{NEGATIVES}.{column}"


def drawn_column(annotation: str) -> str:
    """The column that `drawn_with` was given. It is empty for the drawn items themselves."""
    return annotation.partition(".")[2]
