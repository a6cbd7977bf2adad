"""A task: the function that a stage calls for each shard, and one call of it."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, get_type_hints

from shardmill.core import tracing
from shardmill.core.manifest import TaskResult
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.errors import readable
from shardmill.storage import store

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result", bound=TaskResult)


class ShardTask(Generic[Arguments, Result]):
    """A function of a `TaskContext` and small references, which runs as a task of one stage."""

    def __init__(
        self, stage: str, function: Callable[Concatenate[TaskContext, Arguments], Result]
    ) -> None:
        self.stage = stage
        self.function = function
        self.module = function.__module__
        self.name = f"{self.module}:{function.__qualname__}"
        # A record is read as the result that the function declares, whatever the record says.
        self.result_type: type[Result] = get_type_hints(function)["return"]

    def on(
        self, label: str | list[str], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> "Call[Result]":
        """A call for `Run.all`, with a label for each shard. The arguments are its cache key."""
        labels = [label] if isinstance(label, str) else label
        file = getattr(args[0], "file", args[0]) if args else None
        size = file.size if isinstance(file, store.FileRef) else sys.maxsize
        return Call(self, [readable(f"{self.stage} {each}") for each in labels], args, kwargs, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return _task_named, (self.stage, self.name)


def shard_task(
    stage: str,
) -> Callable[
    [Callable[Concatenate[TaskContext, Arguments], Result]], ShardTask[Arguments, Result]
]:
    """A decorator that makes a `ShardTask`."""
    return lambda function: ShardTask(stage, function)


def _task_named(stage: str, name: str) -> ShardTask[..., Any]:
    found = resolve_name(name)
    return found if isinstance(found, ShardTask) else ShardTask(stage, found)


@dataclass(frozen=True)
class Call(Generic[Result]):
    """A task with its arguments, and the names under which a run reports it."""

    task: ShardTask[..., Result]
    names: list[str]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The size of the input file that it works on, by which calls on small files share tasks.
    file_bytes: int
    # The rows that it works on, by which short calls are bundled.
    rows: int = sys.maxsize

    def over(self, shards: Sequence[Shard]) -> Self:
        """The call with the rows of its input shards."""
        return replace(self, rows=sum(shard.rows for shard in shards))

    def reading(self, file_bytes: int) -> Self:
        """The call with its input's size, where its first argument is no file or part of one."""
        return replace(self, file_bytes=file_bytes)

    def run(self, task: TaskContext) -> Result:
        """Make the call, and list the files that it made in its result."""
        with tracing.span(self.names[0], "task"):
            result = self.task.function(task, *self.args, **self.kwargs)
        return result.model_copy(update={"files": task.files})
