"""Parsing SQL expressions, and saying where in one a mistake is."""

from functools import lru_cache
from typing import Any

from shardmill.core.errors import BadInput, nearest_name

MAX_CHARACTERS = 10_000
# Of brackets and `CASE`, and of the parsed tree, in which `a + b + c` is three deep.
MAX_NESTING, MAX_DEPTH = 20, 120
FUNCTIONS = (
    *("abs", "ceil", "ceiling", "floor", "round", "ln", "sqrt", "power", "pow"),
    *("cast", "try_cast", "coalesce", "ifnull", "if", "nullif", "least", "greatest"),
    *("lower", "length", "len", "concat", "substring", "substr"),
    *("array_length", "list_contains", "array_contains"),
    *("date_diff", "datediff", "epoch", "extract", "to_timestamp", "epoch_ms", "strptime"),
)
# The other words that a bracket may follow.
_KEYWORDS = [
    "and",
    "or",
    "not",
    "in",
    "between",
    "case",
    "when",
    "then",
    "else",
    "like",
    "ilike",
    "from",
    "for",
    "is",
]
_QUOTED_CHARACTERS = 80


class SqlMistake(BadInput):
    """A mistake in an expression, with its place there."""


def mistake(sql: str, offset: int, problem: str, advice: str = "") -> SqlMistake:
    """The error for a problem that begins at an offset."""
    return SqlMistake(f"{problem}, {place_in(sql, offset)}. {advice}".rstrip())


def place_in(sql: str, offset: int) -> str:
    """Words for an offset in an expression, with the text around it."""
    start = max(min(offset - _QUOTED_CHARACTERS // 2, len(sql) - _QUOTED_CHARACTERS), 0)
    end = start + _QUOTED_CHARACTERS
    shown = "..." * (start > 0) + " ".join(sql[start:end].split()) + "..." * (end < len(sql))
    return f"at character {offset + 1} of `{shown}`"


def offset_of(node: Any) -> int:
    """Where a part of a parsed expression begins, or else the nearest part around it."""
    while node is not None:
        if starts := [each.meta["start"] for each in node.walk() if "start" in each.meta]:
            return int(min(starts))
        node = node.parent
    return 0


def name_of(column: Any) -> str:
    """A column's name. `user.age` is one name, as nested JSON is read."""
    return ".".join(part.name for part in column.parts)


@lru_cache(maxsize=1024)
def names_in(sql: str) -> dict[str, int]:
    """The columns that an expression names, in order, each with its first offset."""
    from sqlglot import exp

    found = sorted((offset_of(each), name_of(each)) for each in parse(sql).find_all(exp.Column))
    names: dict[str, int] = {}
    for offset, name in found:
        names.setdefault(name, offset)
    return names


@lru_cache(maxsize=1024)
def parse(sql: str) -> Any:
    """An expression's tree, which is shared and must not be changed."""
    from sqlglot import Dialect, errors, exp

    if len(sql) > MAX_CHARACTERS:
        raise SqlMistake(f"an expression may have up to {MAX_CHARACTERS:,} characters.")
    dialect = Dialect.get_or_raise("duckdb")
    tokenizer = dialect.tokenizer()
    try:
        tokens = tokenizer.tokenize(sql)
    except errors.TokenError:
        done = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
        offset = len(sql) - len(sql[done:].lstrip())
        raise mistake(sql, offset, "a quote or a comment is not closed") from None
    _check_tokens(sql, tokens)
    try:
        tree = dialect.parser().parse_into(exp.Condition, tokens, sql)[0] if tokens else None
    except errors.ParseError as error:
        raise _syntax_mistake(sql, tokens, error.errors[0] if error.errors else {}) from None
    except RecursionError:
        raise _syntax_mistake(sql, tokens, {"description": "recursion"}) from None
    except (AttributeError, LookupError, TypeError, ValueError):  # sqlglot trusts some arguments
        raise mistake(sql, 0, "a function has the wrong arguments") from None
    if tree is None:
        raise SqlMistake("the expression is empty.")
    _check_depth(sql, tree)
    return tree


def _check_tokens(sql: str, tokens: list[Any]) -> None:
    """Refuse what is not supported before parsing, which can take exponential time on it."""
    nesting = 0
    for token, following in zip(tokens, [*tokens[1:], None], strict=False):
        kind, word = token.token_type.name, token.text.lower()
        if kind in ("L_BRACKET", "L_BRACE", "SEMICOLON", "SELECT", "WITH", "COMMAND"):
            raise mistake(sql, token.start, f"{token.text!r} has no place in an expression")
        nesting += (kind in ("L_PAREN", "CASE")) - (kind in ("R_PAREN", "END") and nesting > 0)
        if nesting > MAX_NESTING:
            problem = f"brackets may be nested {MAX_NESTING} deep"
            raise mistake(sql, token.start, problem, "Split the expression with `derive`.")
        is_called = following is not None and following.token_type.name == "L_PAREN"
        if is_called and word[:1].isalpha() and word not in (*FUNCTIONS, *_KEYWORDS):
            problem = f"there is no function {token.text!r}"
            raise mistake(sql, token.start, problem, nearest_name(word, FUNCTIONS))


def _syntax_mistake(sql: str, tokens: list[Any], detail: dict[str, Any]) -> SqlMistake:
    place = detail.get("line"), detail.get("col")
    token = next((each for each in tokens if (each.line, each.col) == place), tokens[-1])
    description = str(detail.get("description", ""))
    if "recursion" in description:
        return mistake(sql, token.start, "this is nested too deeply", "Split it with `derive`.")
    if "arguments" in description:
        problem = "a function has too many arguments"
    elif description.startswith("Required keyword"):
        problem = f"something is missing beside {token.text!r}"
    elif description.startswith("Expect"):
        problem = f"{description[0].lower()}{description[1:]} beside {token.text!r}"
    else:
        problem = f"unexpected {token.text!r}"
    return mistake(sql, token.start, problem)


def _check_depth(sql: str, tree: Any) -> None:
    level = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in node.iter_expressions()]
    if level:
        problem = f"operators may be chained {MAX_DEPTH} deep"
        raise mistake(sql, offset_of(level[0]), problem, "Split the expression with `derive`.")
