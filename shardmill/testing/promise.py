"""How a contract suite reports a broken promise."""


def require_equal(found: object, expected: object, promise: str) -> None:
    """Compare by `repr`, under which NaN equals NaN. Unlike `assert`, this works under -O."""
    if repr(found) != repr(expected):
        raise AssertionError(f"{promise}: expected {expected!r:.300}, found {found!r:.300}")
