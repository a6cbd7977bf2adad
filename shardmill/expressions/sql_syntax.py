"""Parsing SQL expressions, and saying where in one a mistake is."""

import re
from functools import lru_cache
from typing import Any

from shardmill.errors import BadInput, nearest_name
from shardmill.expressions.notation import SHORT_NUMBER

MAX_CHARACTERS = 10_000
# Of brackets and `CASE`, and of the parsed tree, in which `a + b + c` is three deep.
MAX_NESTING, MAX_DEPTH = 20, 120
_ONE = "abs ceil ceiling floor ln sqrt lower length len array_length epoch to_timestamp epoch_ms"
_TWO = "power pow ifnull nullif list_contains array_contains strptime"
# The fewest and the most arguments between commas. sqlglot would drop some that are too many.
FUNCTIONS = {
    **dict.fromkeys([*_ONE.split(), "cast", "try_cast", "extract"], (1, 1)),
    **dict.fromkeys(_TWO.split(), (2, 2)),
    **dict.fromkeys(["if", "date_diff", "datediff"], (3, 3)),
    **dict.fromkeys(["coalesce", "least", "greatest", "concat"], (1, MAX_CHARACTERS)),
    "round": (1, 2),
    "substring": (1, 3),
    "substr": (1, 3),
}
_MISPLACED = re.compile("L_BRACKET|L_BRACE|SEMICOLON|SELECT|WITH|COMMAND|PARAMETER|PLACEHOLDER|ALL")
# The other words that a bracket may follow.
_KEYWORDS = re.compile("and|or|not|in|between|case|when|then|else|like|ilike|from|for|is")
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


def class_of(node: Any) -> str:
    """The name of the class that sqlglot has for a part."""
    return type(node).__name__


def bare(node: Any) -> Any:
    """A part without the brackets around it."""
    return node.unnest()


def text_literal(node: Any) -> str | None:
    """A part's text, if it is a constant in quotes."""
    node = bare(node)
    return str(node.this) if class_of(node) == "Literal" and node.is_string else None


def number_literal(node: Any) -> float | None:
    """A part's number, if it is a constant."""
    node = bare(node)
    if class_of(node) == "Neg" and (size := number_literal(node.this)) is not None:
        return -size
    is_number = class_of(node) == "Literal" and not node.is_string
    return float(node.this) if is_number and re.fullmatch(SHORT_NUMBER, node.this) else None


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
    _check_calls(sql, tokens)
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
        if _MISPLACED.fullmatch(kind):
            raise mistake(sql, token.start, f"{token.text!r} has no place in an expression")
        nesting += (kind in ("L_PAREN", "CASE")) - (kind in ("R_PAREN", "END") and nesting > 0)
        if nesting > MAX_NESTING:
            problem = f"brackets may be nested {MAX_NESTING} deep"
            raise mistake(sql, token.start, problem, "Split the expression with `derive`.")
        is_called = following is not None and following.token_type.name == "L_PAREN"
        if kind == "VAR" and word == "if" and not is_called:  # which sqlglot takes for a statement
            raise mistake(sql, token.start, "IF takes its three arguments in brackets")
        if (
            is_called
            and word[:1].isalpha()
            and not (word in FUNCTIONS or _KEYWORDS.fullmatch(word))
        ):
            problem = f"there is no function {token.text!r}"
            raise mistake(sql, token.start, problem, nearest_name(word, FUNCTIONS))


def _check_calls(sql: str, tokens: list[Any]) -> None:
    # For each open bracket: the token before it, and its arguments so far.
    calls: list[tuple[Any, int]] = []
    earlier: list[Any] = [None, *tokens]
    for before, token in zip(earlier, tokens, strict=False):
        kind = token.token_type.name
        if kind == "L_PAREN":
            calls.append((before, 1))
        elif kind == "COMMA" and calls:
            calls[-1] = calls[-1][0], calls[-1][1] + 1
        elif kind == "R_PAREN" and calls:
            name, count = calls.pop()
            count *= before.token_type.name != "L_PAREN"
            least, most = FUNCTIONS.get(name.text.lower() if name else "", (count, count))
            if not least <= count <= most:
                problem = f"{name.text} has too {'few' if count < least else 'many'} arguments"
                raise mistake(sql, name.start, problem)


def _syntax_mistake(sql: str, tokens: list[Any], detail: dict[str, Any]) -> SqlMistake:
    place = detail.get("line"), detail.get("col")
    token = next((each for each in tokens if (each.line, each.col) == place), tokens[-1])
    description = str(detail.get("description", ""))
    if "recursion" in description:
        return mistake(sql, token.start, "this is nested too deeply", "Split it with `derive`.")
    if description.startswith("Required keyword"):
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
