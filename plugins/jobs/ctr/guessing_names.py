"""What the words of a column's name, and a few common values, are known to mean."""

import re

from shardmill.core.names import bare

MISSING_MARKERS = {"n/a", "nan", "null", "?", "#n/a", "\\n", "<na>"}
# These mean missing among numbers and times. Among words, NA may be Namibia.
MISSING_NUMBERS = MISSING_MARKERS | {"na", "none", "nat", ".", "-", "--", "\u2013", "\u2014"}
MISSING_NUMBERS |= {"n.a.", "nil", "unknown", "missing", "undefined"}
# These match a name's words, in lower case with spaces between them.
_ID_NAME = re.compile(
    r"(\b(id|key|code|zip|type|level|sku|uid|[a-z]id)|(user|item|movie|session|seg|group|cate|shop)id"
    r"|\b(user|item|movie|product|brand|customer|session|category|cate|campaign|shop|store|seller"
    r"|merchant|advertiser|author|artist|book|song|video|ad|biz))s?( \d+)?$|^c \d+$"
)
AMOUNT_NAME = re.compile(
    r"\b(age|price|cost|amount|count|cnt|num|n|total|sum|mean|avg|score|rating|duration|length|size"
    r"|weight|height|width|income|salary|revenue|quantity|qty|pages|views|clicks|years?|days|hours"
    r"|minutes|seconds|ms|timeframe|distance|balance|bid|rank|position|per)\b|^i \d+$"
)


def words_of(name: str) -> str:
    """Such as "user id" for `userId:token`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)|[\W_]+", " ", bare(name))
    return " ".join(spaced.lower().split())


def names_an_id(words: str) -> bool:
    """Whether a name's words say that its column holds ids."""
    # `user_age` and `num_items` are amounts, but `price_id` is not.
    is_amount = AMOUNT_NAME.search(words) and not re.search(r"\b(id|key|code|type|level)s?$", words)
    return bool(_ID_NAME.search(words)) and not is_amount


def are_few(strays: int, values: int) -> bool:
    """Whether so many odd cells are bad rows, and say nothing of their column's kind."""
    return strays <= max(0.02 * values, min(2, values // 10), 1) and 2 * strays < values
