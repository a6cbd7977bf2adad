"""The names of the columns of events, and of the annotations that row rules look for."""

KEY, TIME, ROW = "key", "time", "row"
# The place in the recipe's `core` of the column for which a row was dropped.
CORE = "core"
SESSION = "session"
LAST_ROWS = "last rows"
GROUP_END = "group end"
NEGATIVES = "negatives"


def length_of(history: str) -> str:
    """The annotation with the number of rows that a history could hold."""
    return f"length.{history.removeprefix('history.')}"
