"""What a recipe has learnt, and how that is stored: one JSON file and a Parquet file per table."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from shardmill.core.base import Model, explain, require_readable
from shardmill.core.history import History
from shardmill.core.identity import digest
from shardmill.core.manifest import Manifest, StoredFile, TaskResult, require_intact
from shardmill.core.names import MAX_FILE_NAME, shortened
from shardmill.core.table import Shape
from shardmill.core.task_context import TaskContext
from shardmill.engine.exchange import ByteRange
from shardmill.engine.forgotten import forgotten_files
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array
from shardmill.plan.plan import Node, OutputFeature, Plan
from shardmill.recipe.model import Feature, Recipe
from shardmill.recipe.op import GrowingOp, IdSpace, Op, State
from shardmill.storage import in_memory, store
from shardmill.tables.parquet_files import parquet_writer, read_table
from shardmill.tables.schema import Schema
from shardmill.tables.types import ColumnType, InputSchema

# Version 4 brought the columns' stored types, `expr`, and derivations of joined columns.
# Version 5 brought second logs, and stored pasts in segments.
STATE_VERSION = 5
STATE_FILE = "fitted/state.json"
GROUP_ROWS = 1 << 20


class StoredStep(Model):
    """A fitted op's `State`, with the name of its table's file in place of the table."""

    facts: dict[str, Any] = {}
    ids: IdSpace | None = None
    table: str | None = None
    warning: str | None = None
    # For a feature that was added later, the publication in which it was fitted.
    publication: int | None = None


class StateResult(TaskResult):
    """The result of a task that makes state: the steps it has fitted, and their tables."""

    steps: dict[str, StoredStep] = {}


class Slot(Model):
    """A feature's embedding table of `size` ids, which are written from `offset` on."""

    size: int
    offset: int = 0
    # Before the offset.
    padding: int | None = None
    # Where a slot went on as it grew past its neighbours in a shared range. Each pair is one of
    # its own ids and what that is written as, and the ids after it follow on.
    jumps: tuple[tuple[int, int], ...] | None = None

    @property
    def end(self) -> int:
        """One more than the highest id that is written."""
        return self.placed_id(self.size - 1) + 1

    def placed(self, ids: Array) -> Array:
        """A step's own ids as they are written."""
        firsts, shifts = self.runs()
        return np.asarray(ids + shifts[np.searchsorted(firsts, ids, side="right") - 1])

    def runs(self) -> tuple[Array, Array]:
        """The own ids from which written ones are consecutive, and what is added to each run."""
        own, written = np.array([(0, self.offset), *(self.jumps or ())]).T
        return own, written - own

    def placed_id(self, own_id: int) -> int:
        """One of a step's own ids as it is written."""
        return int(self.placed(np.array([own_id]))[0]) if self.jumps else self.offset + own_id

    def grown_to(self, size: int, free_from: int) -> "Slot":
        """The slot with more ids, which are written from `free_from` on."""
        jump = () if free_from == self.end else ((self.size, free_from),)
        jumps = (*(self.jumps or ()), *jump)
        return self.model_copy(update={"size": size, "jumps": jumps or None})


class StoredPlan(Model):
    """The schema from which the recipe compiles to the same plan, and the types that gives."""

    input: InputSchema
    features: dict[str, ColumnType]


class StateFile(Model):
    """The content of `fitted/state.json`. Version 1 has no plan."""

    format_version: int = STATE_VERSION
    recipe: Recipe
    plan: StoredPlan | None = None
    steps: dict[str, StoredStep]
    slots: dict[str, Slot]
    last_time: int | None = None
    exact_from: int | None = None


class _LazyState(State):
    def __init__(self, stored: StoredStep, read: Callable[[], pa.Table | None]) -> None:
        vars(self).update(facts=stored.facts, ids=stored.ids, warning=stored.warning, _read=read)

    @cached_property
    def table(self) -> pa.Table | None:
        return vars(self)["_read"]()


@dataclass(frozen=True)
class Fitted:
    """A small reference to fitted state, whole or in the making. Its tables stay in their files."""

    plan: Plan
    root: str
    steps: dict[str, StoredStep] = field(default_factory=dict)
    files: dict[str, StoredFile] = field(default_factory=dict)
    slots: dict[str, Slot] = field(default_factory=dict)
    # The time of the latest event in the keys' stored pasts, in nanoseconds.
    last_time: int | None = None
    # By step, the rows of its table that one shard needs, where the whole is too large to load.
    vocabulary_slices: dict[str, list[ByteRange]] = field(default_factory=dict)
    # The stored pasts can be cut at any time from this one on. Default: at `last_time` alone.
    exact_from: int | None = None

    @property
    def recipe(self) -> Recipe:
        return self.plan.recipe

    @cached_property
    def cache_identity(self) -> object:
        """A digest, since the key of each shard's task includes it."""
        parts = (
            self.recipe,
            self.plan.schema,
            self.last_time,
            self.steps,
            self.files,
            self.slots,
            self.vocabulary_slices,
        )
        return digest(parts)

    @property
    def reading_identity(self) -> tuple[object, ...]:
        """All that decides which rows there are and what they hold, before any fitted op."""
        reading = self.recipe.model_dump(exclude={"name", "output", "shuffle"})
        return reading, self.plan.schema, self.row_tables

    def of_log(self, name: str | None) -> "Fitted":
        """This state as a second log's plan sees it. None stands for the main log."""
        if name is None:
            return self
        plan = self.plan.logs[name]
        steps = {key: step for key, step in self.steps.items() if key in plan.steps}
        return replace(self, plan=plan, steps=steps, slots={}, last_time=None)

    def with_state(self, result: StateResult) -> "Fitted":
        """This state, with a task's steps and tables added."""
        files = {file.name: file for file in result.files if file.role != "work"}
        return replace(self, steps=self.steps | result.steps, files=self.files | files)

    def is_part_of(self, manifest: Manifest) -> bool:
        """Whether a dataset holds these very tables."""
        checksums = {file.name: file.checksum for file in manifest.files}
        return all(checksums.get(name) == file.checksum for name, file in self.files.items())

    def table(self, name: str) -> pa.Table:
        return read_table(self.files[name].uri(self.root))

    def state(self, step: str) -> State:
        stored = self.steps[step]
        if step in self.vocabulary_slices:
            table = pa.concat_tables(
                piece.read(self.root) for piece in self.vocabulary_slices[step]
            )
        else:
            table = self.table(stored.table) if stored.table else None
        return State(stored.facts, table, stored.ids, stored.warning)

    def lazy_state(self, step: str) -> State:
        """A step's state, whose table is read only when it is first asked for."""
        return _LazyState(self.steps[step], lambda: self.state(step).table)

    def bytes_of(self, steps: Iterable[str]) -> int:
        """The stored size of the tables that these steps load whole."""
        tables = (self.steps[step].table for step in steps if step not in self.vocabulary_slices)
        return sum(self.files[table].bytes for table in tables if table)

    def ids_of(self, node: Node) -> IdSpace | None:
        """The range of a node's ids, if it gives any."""
        node = node.item
        if node.step:
            return self.steps[node.step].ids
        return node.op.ids if isinstance(node.op, Op) else None

    @property
    def row_tables(self) -> list[StoredFile]:
        """The tables that act on rows before any step does: side tables and forgotten keys."""
        joins = [file for name, file in self.files.items() if "/join." in name]
        return [*joins, *forgotten_files(self.files.values())]

    def spare_ids(self) -> dict[str, int]:
        """The ids that each growing step has left for new tokens."""
        spare: dict[str, int] = {}
        for output in self.plan.outputs:
            if not (slot := self.slots.get(output.name)):
                continue  # it has no ids, or is yet to be fitted
            ids, step = self.ids_of(output.node), output.node.item.step
            if ids and step and isinstance(output.node.item.op, GrowingOp):
                spare[step] = slot.size - ids.size - ((slot.padding or 0) >= ids.size)
        return spare

    def id_counts(self) -> dict[str, int]:
        """By feature, how many of its own ids have been given out."""
        spaces = {output.name: self.ids_of(output.node) for output in self.plan.outputs}
        return {name: ids.size for name, ids in spaces.items() if ids}

    def with_slots(self, spare_share: float) -> "Fitted":
        """Lay out the ids that have no place yet, with a share of spare ones for vocabularies.

        No id that has a place moves.
        """
        settings = self.recipe.output
        groups: dict[str, list[OutputFeature]] = {}
        for output in self.plan.outputs:
            groups.setdefault(output.node.item.step or f"/{output.name}", []).append(output)
        slots: dict[str, Slot] = {}
        free_from = max((slot.end for slot in self.slots.values()), default=0)
        for outputs in groups.values():
            if not (ids := self.ids_of(outputs[0].node)):
                continue
            slot = next((self.slots[o.name] for o in outputs if o.name in self.slots), None)
            if not slot:
                slot = self._slot(
                    outputs, ids, spare_share, free_from if settings.shared_ids else 0
                )
            elif ids.size > slot.size:
                size = ids.size + math.ceil(ids.size * spare_share)
                slot = slot.grown_to(size, free_from if settings.shared_ids else slot.end)
            slots |= {output.name: slot for output in outputs}
            free_from = max(free_from, slot.end)
            if settings.id_type == "int32" and slot.end > 2**31:
                raise BadInput(
                    f"The ids of {outputs[0].name} overflow int32. Set `id_type` to int64."
                )
        return replace(self, slots=slots)

    def embedding_sizes(self) -> dict[str, int]:
        """The rows of an embedding table for each feature's ids, as they are written."""
        ends = {name: slot.end for name, slot in self.slots.items()}
        return {"all": max(ends.values())} if ends and self.recipe.output.shared_ids else ends

    def to_json(self) -> bytes:
        steps = {name: self.steps[name] for name in self.plan.steps}
        types = {output.name: output.type for output in self.plan.outputs}
        plan = StoredPlan(input=self.plan.schema, features=types)
        state = StateFile(
            recipe=self.recipe,
            plan=plan,
            steps=steps,
            slots=self.slots,
            last_time=self.last_time,
            exact_from=self.exact_from,
        )
        return state.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"

    def _slot(
        self, outputs: list[OutputFeature], ids: IdSpace, spare_share: float, offset: int
    ) -> Slot:
        # Padding takes the last id where the op has set none aside.
        adds_padding = ids.padding is None and any(output.feature.pad_to for output in outputs)
        needed = size = ids.size + adds_padding
        if isinstance(outputs[0].node.item.op, GrowingOp):
            size += math.ceil(ids.size * spare_share)
        for output in outputs:
            size = self.recipe.output.slot_sizes.get(output.name, size)
            if size < needed:
                raise BadInput(
                    f"Column {output.name} needs {needed:,} ids, but the recipe pins its slot at "
                    f"{size:,}. Raise it, or use a recipe that fits the sizes, like `criteo`."
                )
        return Slot(size=size, offset=offset, padding=size - 1 if adds_padding else ids.padding)


def table_name(name: str) -> str:
    return f"fitted/{shortened(quote(name, safe=' '), MAX_FILE_NAME - len('.parquet'))}.parquet"


def save_table(
    task: TaskContext,
    name: str,
    table: pa.Table,
    compression: str | dict[str, str] = "none",
    repetitive: Sequence[str] = (),
) -> None:
    """Write a table of the fitted state, with these settings of `parquet_writer`."""
    if in_memory.holds(task.root):
        task.hold(name, "state", table, table.get_total_buffer_size(), len(table))
        return
    with (
        task.create(name, "state") as file,
        parquet_writer(file, table.schema, compression, repetitive) as writer,
    ):
        file.rows = len(table)
        writer.write_table(table, row_group_size=GROUP_ROWS)


def save_step(task: TaskContext, name: str, state: State) -> StoredStep:
    """Write a state's table, and return the rest for the task's result."""
    table = None if state.table is None else table_name(name)
    if table:
        save_table(task, table, state.table)
    return stored_step(state, table)


def stored_step(state: State, table: str | None) -> StoredStep:
    return StoredStep(facts=state.facts, ids=state.ids, table=table, warning=state.warning)


def load_fitted(root: str, manifest: Manifest, *, checks_tables: bool = True) -> Fitted:
    """Open a published dataset's fitted state, which must be intact.

    Without `checks_tables`, it is for the caller to check each table that it reads.
    """
    if manifest.job != "ctr":
        raise BadInput(f"{root} holds the output of `{manifest.job}`, not of a recipe.")
    own = [file for file in manifest.files if file.name.startswith("fitted/")]
    files = {file.name: file for file in History(root).located(own)}
    require_intact((f for f in files.values() if checks_tables or f.name == STATE_FILE), root)
    uri = files[manifest.file(STATE_FILE).name].uri(root)
    files = {name: file for name, file in files.items() if name.endswith(".parquet")}
    return fitted_from_json(uri, store.read_bytes(uri), root, files, manifest.details["schema"])


def fitted_from_json(
    uri: str, content: bytes | str, root: str, files: dict[str, StoredFile], written: Schema
) -> Fitted:
    """Read a state file of any version. `written` is the schema of the dataset's shards."""
    document = json.loads(content)
    require_readable(uri, document.get("format_version"), STATE_VERSION)
    try:
        state = StateFile.model_validate(document)
    except ValidationError as error:
        raise BadInput(f"{uri}: {explain(error)}") from None
    recipe = state.recipe if state.format_version > 2 else _recipe_of_version_2(state.recipe)
    schema = state.plan.input if state.plan else _schema_of_version_1(recipe, written)
    if state.format_version < 4:
        schema = schema.model_copy(update={"plain_values": False, "derives_from_joins": False})
    plan = Plan(recipe, schema)
    return Fitted(
        plan, root, state.steps, files, state.slots, state.last_time, exact_from=state.exact_from
    )


def _recipe_of_version_2(recipe: Recipe) -> Recipe:
    """Up to version 2, a last `fill: nan` gave text. The op `text` after it says so now."""
    text = Feature.model_validate({"columns": "any", "ops": "text"}).ops
    features = tuple(
        each.model_copy(update={"ops": each.ops + text}) if each.fills_with_nan else each
        for each in recipe.features
    )
    return recipe.model_copy(update={"features": features})


def _schema_of_version_1(recipe: Recipe, written: Schema) -> InputSchema:
    """Work out which input columns held lists, from the features that were written."""
    ragged = {feature["name"] for feature in written if None in feature["shape"]}
    shapes: dict[str, Shape] = {}
    for output in Plan(recipe).outputs:
        column = output.node.origin.column or ""
        if output.node.type.shape or (output.name not in ragged and not output.feature.pad_to):
            continue  # an op makes the lists, or there are none
        if output.node.type.kind and output.name in ragged:
            shapes[column] = "list"
        else:  # padding, or an op that declares no type, hides what the column held
            shapes.setdefault(column, "unknown")
    return InputSchema(shapes=shapes, exact_tokens=False)
