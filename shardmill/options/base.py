"""The options that jobs share."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from shardmill.core.base import Model, explain, mistake_at
from shardmill.core.memory import bytes_in
from shardmill.core.registries import READERS
from shardmill.core.table import Escape, Separator, TableInput
from shardmill.errors import BadInput, readable
from shardmill.options.locations import DEPLOYED, as_list
from shardmill.options.locations import Location as Location
from shardmill.options.locations import Locations as Locations
from shardmill.storage.urls import SECRET_ADVICE, holds_secret

THREADS, DASK = "threads", "dask"
COMMON, OTHER = "common options", "more options"
SPLIT_HELP = (
    "The split to read, of a Hugging Face dataset or another run's output. "
    "Default: its only one, or train."
)


def _executor(executor: str) -> str:
    if executor not in (THREADS, DASK) and not re.fullmatch(r"(\w+://)?[^\s/@]+:\d+", executor):
        raise ValueError("give threads, dask, or a scheduler's address such as tcp://10.0.0.5:8786")
    return executor


def _size(size: str) -> str:
    bytes_in(size)
    return size


def _block_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+", name := name.removeprefix("secret/")):
        raise ValueError("give a Secret block's name: lowercase letters, digits and dashes")
    return name


def as_settings(given: Any) -> Any:
    """A list of name=value, from one of them, several, or a mapping."""
    if isinstance(given, dict):
        return [f"{name}={value}" for name, value in given.items()]
    if not all("=" in str(setting) for setting in as_list(given) or ()):
        raise ValueError("give each setting as name=value")
    return as_list(given)


class JobOptions(Model):
    """The options of every job."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    # The field that the command line takes without a flag.
    positional: ClassVar[str] = "inputs"
    out_is_file: ClassVar[bool] = False
    # Whether `out` is what any other job has written, be that a folder or a file.
    out_is_any: ClassVar[bool] = False
    # What the names of the manifest and the report start with.
    out_prefix: ClassVar[str] = ""
    # The fields that most runs set, which come first in the help and the form.
    common: ClassVar[tuple[str, ...]] = ()
    # The other fields, under their headings. A subclass adds to the groups of its bases.
    groups: ClassVar[dict[str, tuple[str, ...]]] = {
        "resources": ("workers", "executor", "memory", "credentials", "trace")
    }
    # The fields that may hold a path.
    paths: ClassVar[tuple[str, ...]] = ("inputs", "out", "trace")
    # "module:function", where function(folder, rows) writes the input `demo:ROWS` and returns it.
    demo_data: ClassVar[str]
    demo_parameters: ClassVar[dict[str, Any]] = {}
    # "module:function" that compiles the job's kernels, while a first run waits for its server.
    warm_up: ClassVar[str | None] = None
    # "module:function" that gives a context for the options, in which a command imports the flow
    # and calls it. It may begin the job's work on the core that would idle.
    head_start: ClassVar[str | None] = None
    # The flags of a script that the job replaces, with their fields, and what using one implies.
    script_flags: ClassVar[dict[str, str]] = {}
    script_parameters: ClassVar[dict[str, Any]] = {}

    out: Location = Field(description="The folder to write to.")
    workers: Annotated[int, Field(ge=1, le=1024)] | None = Field(
        None, description="How many cores to use. Default: all."
    )
    executor: Annotated[str, AfterValidator(_executor)] = Field(
        THREADS,
        description="Where tasks run: threads, dask for a local cluster, "
        "or a Dask scheduler's address.",
    )
    memory: Annotated[str, AfterValidator(_size)] | None = Field(
        None, description="The most memory for each worker, such as 2GB. Default: no bound."
    )
    credentials: Annotated[str, AfterValidator(_block_name)] | None = Field(
        None,
        description="The name of a Prefect Secret block that holds the keys to object storage "
        "or a database, or signed URLs. Default: the environment's.",
    )

    trace: Location | None = Field(
        None,
        description="A file for a timeline of the run's stages, tasks and threads, which Perfetto "
        "opens. Default: none.",
    )

    @property
    def memory_bytes(self) -> int | None:
        """The bound on memory, if there is one."""
        return bytes_in(self.memory) if self.memory else None

    @model_validator(mode="before")
    @classmethod
    def _leave_out_blanks(cls, given: Any) -> Any:
        """A cleared field of the form arrives as null or as empty text."""
        if not isinstance(given, dict):
            return given
        blank = {name for name in cls.model_fields if given.get(name) in (None, "")}
        return {name: value for name, value in given.items() if name not in blank}

    @model_validator(mode="before")
    @classmethod
    def _refuse_stored_secrets(cls, given: Any, info: ValidationInfo) -> Any:
        """Prefect keeps a deployment's parameters as they are given."""
        if info.context == DEPLOYED and isinstance(given, dict):
            for name in cls.paths:
                if holds_secret(given.get(name)):
                    raise mistake_at((name,), SECRET_ADVICE)
        return given

    @field_validator("out")
    @classmethod
    def _is_utf_8(cls, out: str) -> str:
        """Arrow opens no other path, and would say so only after the fit."""
        if readable(out) != out:
            raise mistake_at((), f"{out} is not a UTF-8 path. Choose another")
        return out

    @classmethod
    def parse(cls, given: dict[str, Any], *, deployed: bool = False) -> Self:
        """The options from a mapping, with any mistakes as one `BadInput`."""
        try:
            return cls.model_validate(given, context=DEPLOYED if deployed else None)
        except ValidationError as error:
            raise BadInput(explain(error)) from None

    @classmethod
    def grouped(cls) -> dict[str, list[str]]:
        """The fields' names by heading: the common ones, the job's own groups, then shared ones.

        A field that no group names stands under "more options", after the job's own groups.
        """
        heading_of = dict.fromkeys([cls.positional, "out", *cls.common], COMMON)
        found: dict[str, list[str]] = {COMMON: list(heading_of)}
        for kind in cls.__mro__:
            for heading, names in vars(kind).get("groups", {}).items():
                new = [name for name in names if name not in heading_of]
                heading_of |= dict.fromkeys(new, heading)
                found.setdefault(heading, []).extend(new)
            found.setdefault(OTHER, [])
        found[OTHER] += [name for name in cls.model_fields if name not in heading_of]
        return {heading: names for heading, names in found.items() if names}

    @classmethod
    def in_order(cls) -> list[str]:
        """The fields' names in the order of the help and the form."""
        return [name for names in cls.grouped().values() for name in names]


class FileOptions(JobOptions):
    """The options of a job that reads files."""

    groups: ClassVar[dict[str, tuple[str, ...]]] = {
        "finding the input": ("settle_seconds",),
        "bad rows": ("on_bad_row",),
    }

    inputs: Locations = Field(min_length=1, description="Files, folders, globs or URLs.")
    on_bad_row: Literal["stop", "skip"] = Field(
        "stop", description="Stop at a malformed row, or set such rows aside in rejects/."
    )
    settle_seconds: float = Field(
        2,
        ge=0,
        description="A file that changed within this many seconds counts as still being written.",
    )

    def skippable(self, max_bad_rows: int) -> int:
        """How many bad rows a run may set aside."""
        return max_bad_rows if self.on_bad_row == "skip" else 0


class TableOptions(FileOptions):
    """The options of a job that reads tables."""

    groups: ClassVar[dict[str, tuple[str, ...]]] = {
        "shards": ("rows_per_shard",),
        "finding the input": (
            "input_format", "input_options", "member", "snapshot", "query", "split",
        ),
        "reading text": (
            "delimiter", "header", "quoted", "escape", "encoding", "missing", "decimal",
            "thousands",
        ),
        "bad rows": ("on_bad_row", "max_bad_rows"),
    }  # fmt: skip

    rows_per_shard: int = Field(
        4_600_000,
        ge=1,
        le=1 << 60,
        description="The most rows in one shard. Each shard is cached and retried alone.",
    )
    input_format: Annotated[str, AfterValidator(READERS.checked)] | None = Field(
        None,
        description=f"The input's format: {', '.join(READERS.built_in)} or a plugin's. "
        "Default: detected.",
    )
    input_options: Annotated[list[str], BeforeValidator(as_settings)] = Field(
        [], description="The input format's own settings, each as name=value, such as sheet=Sales."
    )
    member: str | None = Field(
        None,
        description="The file to read in a zip or tar archive, or a pattern such as *.csv. "
        "Default: its only data file.",
    )
    snapshot: str | None = Field(
        None,
        description="A Delta table's version, or an Iceberg table's snapshot id, tag or branch. "
        "Default: the current one.",
    )
    query: str | None = Field(None, description="The SQL to run on a postgresql:// input.")
    split: str | None = Field(None, description=SPLIT_HELP)
    delimiter: Separator | None = Field(
        None,
        description="The characters between fields, or tab, or whitespace for any run of spaces "
        "and tabs. Default: detected.",
    )
    header: bool | None = Field(
        None, description="Whether the first row names the columns. Default: detected."
    )
    quoted: bool | None = Field(
        None,
        description="Whether double quotes enclose a field that holds the delimiter, as in CSV. "
        "Default: yes, but with tabs or a longer delimiter only where the file shows it.",
    )
    escape: Escape | None = Field(
        None,
        description="The character, often a backslash, that makes the next quote or delimiter an "
        "ordinary one. Default: none.",
    )
    encoding: str | None = Field(
        None, description="The input's text encoding, such as cp1252 or utf-16. Default: utf-8."
    )
    missing: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [], description="Values that mean missing, such as NA, besides an empty field."
    )
    decimal: Literal[".", ","] | None = Field(
        None, description="The mark before a fraction, as in 1.5 or 1,5. Default: detected."
    )
    thousands: Literal[",", ".", " ", "'"] | None = Field(
        None,
        description="The mark between groups of digits, as in 1,234. Default: any that cannot be "
        "a decimal mark.",
    )
    max_bad_rows: Annotated[int, Field(ge=1)] | None = Field(
        None, description="Stop after all if more rows than this are skipped. Default: 100,000."
    )

    def table_input(self, defaults: TableInput | None = None) -> TableInput:
        """How to read the tables: these options, over any defaults."""
        names = TableOptions.model_fields.keys() & TableInput.model_fields.keys()
        given = {name: value for name in names if (value := getattr(self, name)) not in (None, [])}
        defaults = defaults or TableInput()
        given["format"] = self.input_format or defaults.format
        given["options"] = defaults.options | dict(s.split("=", 1) for s in self.input_options)
        return TableInput(**dict(defaults) | given)
