"""Delimited text to ids and back."""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, groupby, takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import BadInput
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import CategoryCode
from shardmill.plugins.jobs.tokenize.tabular_tokens.column_codes import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.masks import RowMasks

END_OF_TEXT = "<|endoftext|>"
NEW_LINE = "\n"
_ROW_ENDS = (END_OF_TEXT, NEW_LINE)


class TabularTokenizer:
    r"""A tokenizer from rows of delimited text to ids and back, with NeMo's methods and ids.

    A token is a cell or a special token. A newline ends a row and `<|endoftext|>` a document.
    Text and ids may start and stop in mid-row: the first row end tells which column comes first.

    Args:
        coder: A `ColumnCodes`, or a path that `ColumnCodes.load` reads.
        special_tokens: The tokens that take the ids after the coder's, with `<|endoftext|>`.
        delimiter: What separates cells. Text has no quoting, so no label may hold it.

    Examples:
        >>> config = {"name": "month", "code_type": "int", "args": {"code_len": 2, "base": 10}}
        >>> tokenizer = TabularTokenizer(ColumnCodes.get_column_codes([config], {"month": [1, 12]}))
        >>> tokenizer.encode("12\n")
        [11, 1, 22]
        >>> tokenizer.decode([11, 1, 22])
        '12\n'
        >>> tokenizer.next_id_mask([11]).nonzero()  # only 11 and 12 start with that id
        (array([0, 1]),)
    """

    def __init__(
        self,
        coder: ColumnCodes | str | os.PathLike[str],
        special_tokens: Sequence[str] = _ROW_ENDS,
        delimiter: str = ",",
    ) -> None:
        self.code_column = coder if isinstance(coder, ColumnCodes) else ColumnCodes.load(coder)
        self.num_columns = len(self.code_column.columns)
        self.delimiter = delimiter
        self.special_tokens: dict[str, int] = {}
        self.special_tokens_decoder: dict[int, str] = {}
        if not delimiter or NEW_LINE in delimiter:
            raise BadInput(f"{delimiter!r} cannot be the delimiter. Try ',' or a tab.")
        if END_OF_TEXT not in special_tokens:
            raise BadInput(f"special_tokens must include {END_OF_TEXT!r}.")
        self._require_writable_labels()
        self.add_special_tokens(special_tokens)
        self.eod_id = self.eos_id = self.bos_id = self.special_tokens[END_OF_TEXT]

    def __len__(self) -> int:
        return self.vocab_size

    @property
    def vocab_size(self) -> int:
        """The number of ids, with those of the special tokens."""
        return self.code_column.vocab_size + len(self.special_tokens)

    @property
    def eod(self) -> int:
        """The id that ends a document."""
        return self.eod_id

    @property
    def eor(self) -> int:
        """The id that ends a row."""
        return self.special_tokens[NEW_LINE]

    def add_special_tokens(self, special_tokens: Iterable[str]) -> None:
        """Give each new token the next free id.

        Args:
            special_tokens: The tokens. None may be the label of a category.
        """
        if isinstance(special_tokens, str):
            raise BadInput(f"Give a list of special tokens, such as [{special_tokens!r}].")
        for token in special_tokens:
            for code in self.code_column.column_codes.values():
                if isinstance(code, CategoryCode) and token in code.item_to_id:
                    raise BadInput(f"{token!r} is a label of {code.name!r}. Choose another token.")
            if token not in self.special_tokens:
                self.special_tokens_decoder[self.vocab_size] = token
                self.special_tokens[token] = self.vocab_size

    def text_to_tokens(self, text: str) -> list[str]:
        """Split text into tokens.

        Args:
            text: Rows of delimited cells.

        Returns:
            The cells, and the marks that end rows and documents.
        """
        tokens = []
        lines = text.split(NEW_LINE)
        for number, line in enumerate(lines, 1):
            if line:
                tokens += self._line_to_tokens(line, number)
                if number < len(lines):
                    tokens.append(NEW_LINE)
        return tokens

    def tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        """Encode tokens.

        Args:
            tokens: Cells and special tokens, as `text_to_tokens` gives them.

        Returns:
            The ids of all, in one list.

        Raises:
            BadInput: If a row has too few or too many cells, or a value has no ids.
        """
        tokens = list(tokens)
        names = self.code_column.columns
        first_row = list(takewhile(lambda token: token not in _ROW_ENDS, tokens))
        cells = sum(token not in self.special_tokens for token in first_row)
        column = -cells % len(names) if len(first_row) < len(tokens) else 0
        ids, row = [], 1
        for token in tokens:
            if token in _ROW_ENDS:
                if token not in self.special_tokens:
                    raise BadInput("To encode several rows, add '\\n' to special_tokens.")
                if 0 < column < len(names):
                    raise BadInput(f"Row {row} has {column} cells instead of {len(names)}.")
                column, row = 0, row + (column > 0)
            if token in self.special_tokens:
                ids.append(self.special_tokens[token])
                continue
            if column == len(names):
                if row > 1:
                    raise BadInput(f"Row {row} has more than {len(names)} cells.")
                column = 0  # as in NeMo, cells before any row end go round the columns
            try:
                ids += self.code_column.encode(names[column], token)
            except BadInput as error:
                raise type(error)(f"Row {row}: {error}") from None
            column += 1
        return ids

    def ids_to_tokens(self, ids: Iterable[int], skip_special_tokens: bool = False) -> list[str]:
        """Decode ids into tokens.

        Args:
            ids: A list, an array or a tensor of one dimension.
            skip_special_tokens: Whether to give only the cells.

        Returns:
            The tokens. A cell that is cut off at either end of `ids` is left out.

        Raises:
            BadInput: If a row ends early, or an id does not belong at its position.
        """
        ids = [int(token) for token in (ids.tolist() if hasattr(ids, "tolist") else ids)]
        special = self.special_tokens_decoder
        codes = self.code_column.column_codes.values()
        ending_at = dict(zip(accumulate(self.code_column.sizes), codes, strict=True))
        width = max(ending_at)
        first_row = list(takewhile(lambda token: special.get(token) not in _ROW_ENDS, ids))
        ordinary = sum(token not in special for token in first_row)
        slot = -ordinary % width if len(first_row) < len(ids) else 0
        tokens, row = [], 1
        cell: list[int] = []
        for token in ids:
            if token in special:
                if special[token] in _ROW_ENDS:
                    if slot:
                        raise BadInput(f"Row {row} ends after {slot} of its {width} ids.")
                    row += 1
                if not skip_special_tokens:
                    tokens.append(special[token])
                continue
            cell.append(token)
            slot += 1
            if code := ending_at.get(slot):
                if len(cell) == code.code_len:
                    try:
                        tokens.append(code.decode(cell))
                    except BadInput as error:
                        raise type(error)(f"Row {row}: {error}") from None
                cell, slot = [], slot % width
        return tokens

    def tokens_to_text(self, tokens: Iterable[str]) -> str:
        """Join tokens into text.

        Args:
            tokens: Cells and special tokens.

        Returns:
            The rows, with the delimiter between their cells.
        """
        runs = groupby(tokens, key=lambda token: token in _ROW_ENDS)
        return "".join(("" if bare else self.delimiter).join(run) for bare, run in runs)

    def text_to_ids(self, text: str) -> list[int]:
        """Encode text.

        Args:
            text: Rows of delimited cells.

        Returns:
            Their ids, in one list.
        """
        return self.tokens_to_ids(self.text_to_tokens(text))

    def ids_to_text(self, ids: Iterable[int]) -> str:
        """Decode ids into text.

        Args:
            ids: A list, an array or a tensor of one dimension.

        Returns:
            The rows of delimited cells.
        """
        return self.tokens_to_text(self.ids_to_tokens(ids))

    def encode(self, text: str) -> list[int]:
        """The same as `text_to_ids`."""
        return self.text_to_ids(text)

    def decode(self, token_ids: Iterable[int]) -> str:
        """The same as `ids_to_text`."""
        return self.ids_to_text(token_ids)

    def next_id_mask(self, ids: Sequence[int]) -> NDArray[np.bool_]:
        """Which ids can come next, such that every value of the row lies in its fitted range.

        Args:
            ids: The ids so far. They start with a row, or hold a special id such as `eod` before
                their last row.

        Returns:
            A boolean for each id of the vocabulary.
        """
        return self._masks().mask(ids, self.vocab_size)

    def logits_processor(self) -> Callable[[Any, Any], Any]:
        """`next_id_mask` as a logits processor of `transformers`.

        Returns:
            A function of (input_ids, scores) that sets the score of each id that cannot come next
            to minus infinity. Pad prompts on the left with `eod`.

        Examples:
            model.generate(prompts, logits_processor=[tokenizer.logits_processor()])
        """
        return self._masks()

    def _masks(self) -> RowMasks:
        ends = [self.special_tokens[end] for end in _ROW_ENDS if end in self.special_tokens]
        return RowMasks(self.code_column, ends)

    def _line_to_tokens(self, line: str, number: int) -> list[str]:
        # The mark is found first, since it may hold the delimiter.
        parts = [part.split(self.delimiter) for part in line.split(END_OF_TEXT)]
        tokens = []
        for index, cells in enumerate(parts):
            after_mark, before_mark = index > 0, index < len(parts) - 1
            if after_mark and before_mark and len(cells) == 1 and not self._is_whole_row(cells):
                raise BadInput(f"Line {number} has {END_OF_TEXT} twice in one cell.")
            if after_mark and not cells[0]:
                del cells[0]
            if before_mark and cells and not cells[-1]:
                del cells[-1]
            tokens += [cell.strip() for cell in cells]
            if before_mark:
                tokens.append(END_OF_TEXT)
        return tokens

    def _is_whole_row(self, cells: list[str]) -> bool:
        return self.num_columns == 1 and bool(cells[0])

    def _require_writable_labels(self) -> None:
        for code in self.code_column.column_codes.values():
            if not isinstance(code, CategoryCode):
                continue
            for label in code.items:
                for mark in (self.delimiter, *_ROW_ENDS):
                    if mark in label:
                        advice = "Change the label" if mark in _ROW_ENDS else "Change `delimiter`"
                        raise BadInput(
                            f"Column {code.name!r} has the label {label!r}, and text has no "
                            f"quoting for its {mark!r}. {advice}."
                        )
