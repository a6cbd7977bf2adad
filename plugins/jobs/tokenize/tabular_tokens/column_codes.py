"""The coders of a whole table, and their JSON file."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from numpy.typing import ArrayLike
from pydantic import TypeAdapter, ValidationError

from shardmill.errors import BadInput, nearest_name
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import CategoryCode, Code
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import first_problem, parse_configs
from shardmill.plugins.jobs.tokenize.tabular_tokens.errors import BadArguments, UnknownKey
from shardmill.plugins.jobs.tokenize.tabular_tokens.fitting import fit_array, revised
from shardmill.plugins.jobs.tokenize.tabular_tokens.nemo_pickle import read_nemo_pickle
from shardmill.storage import store

CODER_FILE = "coder.json"
MAX_VOCABULARY = 1 << 24
MAX_FILE_BYTES = 256 << 20
_FORMAT = "shardmill.tabular-coder"
# Version 3 adds the kind `double`.
_VERSION = 3
_PICKLE_MARK = b"\x80"
_CODES = TypeAdapter(list[Code])


class ColumnCodes:
    """The coder of a table, which maps each column's values to ids.

    Columns take consecutive ids from 0. Make one with `get_column_codes` or `load`.

    A value that would come back as another is refused: a fraction in an `int` column, a `float`
    beyond its quantiles, or without `fillall`, a digit that the fit never saw. Set the attribute
    `nearest` to True to give it a neighbour's ids, as NeMo does. That is not saved with the coder.

    Examples:
        >>> config = {"name": "age", "code_type": "int", "args": {"code_len": 2, "base": 10}}
        >>> codes = ColumnCodes.get_column_codes([config], {"age": [17, 90]})
        >>> codes.encode("age", "42")
        [12, 5]
        >>> codes.decode("age", [12, 5])
        '42'
        >>> codes.save("coder.json")
        >>> ColumnCodes.load("coder.json").get_range(0)
        [(10, 21), (0, 10)]
    """

    def __init__(self) -> None:
        self.column_codes: dict[str, Code] = {}
        self.columns: list[str] = []
        self.sizes: list[int] = []
        self.nearest = False
        self._entries = 0

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"nearest": False} | state)  # which earlier pickles lack

    @classmethod
    def get_column_codes(
        cls, column_configs: Iterable[Mapping[str, Any]], example_arrays: Mapping[str, ArrayLike]
    ) -> Self:
        """Fit a coder on arrays in memory.

        Args:
            column_configs: For each column, its `name`, `code_type` and `args`, as NeMo has them.
            example_arrays: Each column's values. NaN is missing, and stays out of a number's fit.

        Returns:
            The fitted coder.

        Examples:
            >>> config = {"name": "city", "code_type": "category"}
            >>> ColumnCodes.get_column_codes([config], {"city": ["Oslo", "Bonn"]}).vocab_size
            2
        """
        codes = cls()
        for config in parse_configs(column_configs):
            column = f"Column {config.name!r}"
            if config.code_type is None:
                raise UnknownKey(f"{column} needs a code_type, such as int, float or category.")
            if config.code_type in ("int", "float") and config.code_len is None:
                raise BadArguments(f"{column} needs a code_len in its args.")
            if config.name not in example_arrays:
                advice = nearest_name(config.name, map(str, example_arrays))
                raise UnknownKey(f"{column} has no example array. {advice}")
            codes.register(config.name, fit_array(config, example_arrays[config.name]))
        return codes

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a stored coder.

        Args:
            path: A coder's JSON file, the output of `shardmill tokenize`, or a coder that NeMo
                pickled. A pickle is read as plain data, and none of it is run.

        Returns:
            The coder, with the ids that it had.
        """
        uri = store.absolute(path)
        if store.is_folder(uri):
            uri = store.join(uri, CODER_FILE)
        if not store.exists(uri):
            raise BadInput(f"{uri} does not exist. Give a coder's JSON file or a NeMo pickle.")
        if store.stat(uri).size > MAX_FILE_BYTES:
            raise BadInput(f"{uri} is over {MAX_FILE_BYTES >> 20} MiB, the limit for a coder.")
        content = store.read_bytes(uri)
        pickled = content.startswith(_PICKLE_MARK)
        try:
            fitted = _CODES.validate_python(
                read_nemo_pickle(uri) if pickled else _saved_columns(uri, content)
            )
        except ValidationError as error:
            raise BadInput(f"{uri} is a damaged coder: column {first_problem(error)}.") from None
        codes = cls()
        for code in fitted:
            if code.start_id != codes.vocab_size or code.name in codes.column_codes:
                raise BadInput(
                    f"{uri}: column {code.name!r} must have a name of its own and start at id "
                    f"{codes.vocab_size}, where the one before it ends."
                )
            codes.register(code.name, code)
        if not fitted:
            raise BadInput(f"{uri} has no columns. Fit the coder again.")
        return codes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the coder as JSON. Loading it gives the same ids, without scikit-learn.

        Args:
            path: The file to write, or its URL.
        """
        store.write_bytes(store.absolute(path), coder_json(self))

    @property
    def vocab_size(self) -> int:
        """The number of ids in all columns."""
        return self.column_codes[self.columns[-1]].end_id if self.columns else 0

    def register(self, name: str, ccode: Code) -> None:
        """Append a fitted column, which takes the next free ids.

        Args:
            name: The column's name.
            ccode: The column, such as one of another coder's `column_codes`.
        """
        if name in self.column_codes:
            raise BadInput(f"The coder already has a column {name!r}.")
        # Even a digit that has no id of its own has a place in the look-up tables.
        entries = (
            len(ccode.items) if isinstance(ccode, CategoryCode) else ccode.base * ccode.code_len
        )
        if self._entries + entries > MAX_VOCABULARY:
            raise BadInput(
                f"Column {name!r} takes the coder past the limit of {MAX_VOCABULARY:,} labels and "
                "digits. Lower `base`, or leave out columns with many labels."
            )
        self._entries += entries
        if (ccode.name, ccode.start_id) != (name, self.vocab_size):
            ccode = revised(ccode, name=name, start_id=self.vocab_size)
        self.column_codes[name] = ccode
        self.columns.append(name)
        self.sizes.append(ccode.code_len)

    def encode(self, col: str, item: str) -> list[int]:
        """Encode one cell.

        Args:
            col: The column's name.
            item: The value as text, or `nan` for a missing one.

        Returns:
            Its ids, of which every value of the column has as many.

        Raises:
            BadInput: If the value has no ids.
        """
        if isinstance(code := self._code(col), CategoryCode):
            return code.encode(str(item))
        return code.encode(str(item), nearest=self.nearest)

    def decode(self, col: str, ids: Sequence[int]) -> str:
        """Decode one cell.

        Args:
            col: The column's name.
            ids: The cell's ids.

        Returns:
            The value as text, or `nan` for a missing one.
        """
        return self._code(col).decode([int(token) for token in ids])

    def get_range(self, column_id: int) -> list[tuple[int, int]]:
        """The ids that a column takes. Not every mix of them is a value: see `next_id_mask`.

        Args:
            column_id: The column's place, from 0.

        Returns:
            For each of its positions, the first id and the one after the last.
        """
        return self.column_codes[self.columns[column_id]].code_range

    def _code(self, name: str) -> Code:
        if name not in self.column_codes:
            raise BadInput(f"No column {name!r}. {nearest_name(str(name), self.columns)}")
        return self.column_codes[name]


def coder_json(codes: ColumnCodes) -> bytes:
    """The content of a coder's file."""
    columns = [code.model_dump(exclude_none=True) for code in codes.column_codes.values()]
    saved = {"format": _FORMAT, "version": _VERSION, "columns": columns}
    return json.dumps(saved, indent=1).encode() + b"\n"


def _saved_columns(uri: str, content: bytes) -> object:
    try:
        saved = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{uri} is neither JSON nor a pickle: {error}.") from None
    if not isinstance(saved, dict) or saved.get("format") != _FORMAT:
        raise BadInput(f"{uri} is not a coder. `shardmill tokenize` writes one as {CODER_FILE}.")
    if saved.get("version") not in range(1, _VERSION + 1):
        raise BadInput(
            f"{uri} has version {saved.get('version')}, and this shardmill reads up to "
            f"{_VERSION}. Upgrade shardmill."
        )
    return saved.get("columns")
