"""Users' YAML files, within limits, with the line of every value for error messages."""

import json
import re
from dataclasses import dataclass
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from shardmill.core import store
from shardmill.core.base import describe_place, mistakes
from shardmill.core.errors import BadInput

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
# Counted with every alias expanded.
MAX_VALUES = 200_000

Validated = TypeVar("Validated", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """A loader of plain numbers and booleans alone: `on`, `no`, `007` and dates stay text."""

    yaml_implicit_resolvers: dict[Any, Any] = {}


for _tag, _pattern, _first in [
    ("bool", "true|True|TRUE|false|False|FALSE", "tTfF"),
    ("null", "~|null|Null|NULL|", [*"~nN", ""]),
    ("int", "[-+]?(0|[1-9][0-9_]{0,30})", "-+0123456789"),
    ("float", r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[1-9](?=[eE]))([eE][-+]?[0-9]+)?", "-+.0123456789"),
    ("merge", "<<", "<"),
]:
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), list(_first)
    )


@dataclass(frozen=True)
class YamlFile:
    """A YAML file's content, with the place of each value in it."""

    uri: str
    content: Any
    _root: yaml.Node | None

    def validate(self, model: type[Validated]) -> Validated:
        try:
            return model.model_validate(self.content)
        except ValidationError as error:
            raise BadInput("\n".join(self.at(*mistake) for mistake in mistakes(error))) from None

    def at(self, place: tuple[str | int, ...], message: str) -> str:
        """A message that begins with the file, line and path of a value."""
        node, line = self._root, 0
        for step in place:
            if isinstance(node, yaml.MappingNode):
                for key, value in node.value:
                    if key.value == step:
                        node, line = value, key.start_mark.line
            elif isinstance(node, yaml.SequenceNode) and step in range(len(node.value)):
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
        _require_within_limits(uri, content)
        loader = _Loader(content)
        root = loader.get_single_node()
        _refuse_repeated_keys(uri, root)
        return YamlFile(uri, root and loader.construct_document(root), root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Indent with spaces" if "'\\t'" in str(error.problem) else "Check the YAML there"
        raise BadInput(f"{uri}, line {line}: {error.problem}. {advice}.") from None
    except BadInput:
        raise
    except (yaml.YAMLError, ValueError) as error:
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
        _require_within_limits("A value", text.encode(errors="replace"))
        return yaml.load(text, _Loader)
    except yaml.YAMLError:
        return text


def _require_within_limits(uri: str, content: bytes) -> None:
    values = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor never ends
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH or values > MAX_VALUES:
            line = event.start_mark.line + 1 if event.start_mark else 1
            raise BadInput(
                f"{uri}, line {line}: past the limit of {MAX_DEPTH} levels "
                f"or {MAX_VALUES:,} values, aliases included."
            )


def _refuse_repeated_keys(uri: str, node: yaml.Node | None) -> None:
    if isinstance(node, yaml.MappingNode):
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                line = key.start_mark.line + 1
                raise BadInput(f"{uri}, line {line}: {key.value!r} is given twice. Remove one.")
            seen.add(str(key.value))
            _refuse_repeated_keys(uri, value)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_repeated_keys(uri, item)
