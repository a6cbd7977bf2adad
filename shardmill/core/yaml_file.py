"""Users' YAML files, within limits, with the line of every value for error messages."""

import codecs
import json
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.resolver import VersionedResolver

from shardmill.core.base import describe_place, mistakes
from shardmill.errors import BadInput
from shardmill.storage import store

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
# Counted with every alias expanded.
MAX_VALUES = 200_000

# The others come from a tag that its value does not fit, a list as a key, or an unknown version.
_MISTAKES = YAMLError, ValueError, LookupError, TypeError, AssertionError

Validated = TypeVar("Validated", bound=BaseModel)


_PLAIN_TYPES = [
    (f"tag:yaml.org,2002:{tag}", re.compile(f"^(?:{pattern})$"))
    for tag, pattern in {
        "bool": "true|True|TRUE|false|False|FALSE",
        "null": "~|null|Null|NULL|",
        "int": "[-+]?(0|[1-9][0-9_]{0,30})",
        "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[1-9](?=[eE]))([eE][-+]?[0-9]+)?",
        "merge": "<<",
    }.items()
]


class _Resolver(VersionedResolver):
    """Knows plain numbers and booleans alone: `on`, `no`, `007` and dates stay text."""

    @property
    def versioned_resolver(self) -> Any:
        # The patterns for values with any first character.
        return {None: _PLAIN_TYPES}


def _yaml() -> YAML:
    """A new parser, since one keeps state."""
    parser = YAML(typ="safe", pure=True)
    parser.Resolver = _Resolver
    return parser


@dataclass(frozen=True)
class YamlFile:
    """A YAML file's content, with the place of each value in it."""

    uri: str
    content: Any
    _root: Node | None

    def validate(self, model: type[Validated]) -> Validated:
        try:
            return model.model_validate(self.content)
        except ValidationError as error:
            raise BadInput("\n".join(self.at(*mistake) for mistake in mistakes(error))) from None

    def at(self, place: tuple[str | int, ...], message: str) -> str:
        """A message that begins with the file, line and path of a value."""
        node, line = self._root, 0
        for step in place:
            if isinstance(node, MappingNode):
                for key, value in node.value:
                    if key.value == step:
                        node, line = value, key.start_mark.line
            elif isinstance(node, SequenceNode) and step in range(len(node.value)):
                node = node.value[step]
                line = node.start_mark.line
        path = f", {describe_place(place)}" if place else ""
        return f"{self.uri}, line {line + 1}{path}: {message}"


def read_yaml(uri: str) -> YamlFile:
    if not store.exists(uri) or store.is_folder(uri):
        raise BadInput(f"{uri} is not a file. Check the path.")
    if store.stat(uri).size > MAX_BYTES:
        raise BadInput(f"{uri} is larger than the limit of {MAX_BYTES >> 20} MiB for YAML.")
    content = store.read_bytes(uri)
    try:
        text = _with_spaced_colons(_decoded(content))
        _require_within_limits(uri, text)
        root = (parser := _yaml()).compose(text)
        _refuse_repeated_keys(uri, root)
        return YamlFile(uri, root and parser.constructor.construct_document(root), root)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Indent with spaces" if "'\\t'" in str(error.problem) else "Check the YAML there"
        raise BadInput(f"{uri}, line {line}: {error.problem}. {advice}.") from None
    except BadInput:
        raise
    except _MISTAKES as error:
        raise BadInput(f"{uri} is not YAML in UTF-8: {error}") from None


def dump_yaml(value: object) -> str:
    """Write a value as one line of YAML. Text is quoted unless it can mean nothing else."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{dump_yaml(k)}: {dump_yaml(v)}' for k, v in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(dump_yaml, value))}]"
    if isinstance(value, str) and re.fullmatch(r"(?!(?i:true|false|null)$)[A-Za-z_][\w.-]*", value):
        return value
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def parse_value(text: str) -> Any:
    """One value as it would be read in a file."""
    try:
        _require_within_limits("A value", spaced := _with_spaced_colons(text))
        return _yaml().load(spaced)
    except BadInput:
        raise
    except _MISTAKES:
        return text


def _decoded(content: bytes) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig")


def _with_spaced_colons(text: str) -> str:
    """Put a space after the colon of `{clip:{min: 0}}` or `[log:]`.

    By the specification it ends the key, but ruamel.yaml takes it for part of the word.
    """
    if not re.search(r":[,\[\]{}]", text):
        return text
    plain = (token for token in _yaml().scan(text) if getattr(token, "plain", False))
    ends = [token.end_mark.index for token in plain if token.value.endswith(":")]
    return " ".join(text[start:end] for start, end in pairwise([0, *ends, len(text)]))


def _require_within_limits(uri: str, text: str) -> None:
    values = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    anchors = set()
    for event in _yaml().parse(text):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if (name := getattr(event, "anchor", None)) and not isinstance(event, AliasEvent):
            if name in anchors:
                raise BadInput(f"{uri}, line {line}: &{name} is given twice. Rename one.")
            anchors.add(name)
        if isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, AliasEvent) else 1
        if len(opened) > MAX_DEPTH or values > MAX_VALUES:
            raise BadInput(
                f"{uri}, line {line}: past the limit of {MAX_DEPTH} levels "
                f"or {MAX_VALUES:,} values, aliases included."
            )


def _refuse_repeated_keys(uri: str, node: Node | None) -> None:
    if isinstance(node, MappingNode):
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                line = key.start_mark.line + 1
                raise BadInput(f"{uri}, line {line}: {key.value!r} is given twice. Remove one.")
            seen.add(str(key.value))
            _refuse_repeated_keys(uri, value)
    elif isinstance(node, SequenceNode):
        for item in node.value:
            _refuse_repeated_keys(uri, item)
