"""Which ids may come next, so that a model can only sample rows that are valid and in range."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import BadInput
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import CategoryCode
from shardmill.plugins.jobs.tokenize.tabular_tokens.column_codes import ColumnCodes


class RowMasks:
    """The rule for the next id. Called as a logits processor of `transformers`, it applies that."""

    def __init__(self, codes: ColumnCodes, row_ends: Sequence[int]) -> None:
        self._row_ends, self._first_special = list(row_ends), codes.vocab_size
        # Each position's column, and how many ids of its cell come before it.
        self._slots = [
            (code, before)
            for code in codes.column_codes.values()
            for before in range(code.code_len)
        ]

    def allowed(self, ids: Sequence[int]) -> Sequence[int]:
        """The ids that can follow. A row starts after any special id, or else with the first id."""
        row = [int(token) for token in ids[-len(self._slots) - 1 :]]
        specials = [at for at, token in enumerate(row) if token >= self._first_special]
        row = row[specials[-1] + 1 :] if specials else row
        if len(row) > len(self._slots):
            raise BadInput(f"These ids hold a row of more than {len(self._slots)} ids.")
        if len(row) == len(self._slots):
            return self._row_ends
        code, before = self._slots[len(row)]
        if isinstance(code, CategoryCode):
            return range(code.start_id, code.end_id)
        return code.digits.following(row[len(row) - before :], code.highest_steps, code.name)

    def mask(self, ids: Sequence[int], size: int) -> NDArray[np.bool_]:
        """Whether each of `size` ids can follow."""
        if size <= max(self._row_ends):
            raise BadInput(f"The model has {size} ids, and needs {max(self._row_ends) + 1}.")
        mask, allowed = np.zeros(size, np.bool_), self.allowed(ids)
        mask[slice(allowed.start, allowed.stop) if isinstance(allowed, range) else allowed] = True
        return mask

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        """A batch's scores, with minus infinity for each id that cannot follow."""
        ends = input_ids[:, -len(self._slots) - 1 :].tolist()
        masks = np.stack([self.mask(ids, scores.shape[-1]) for ids in ends])
        return scores.masked_fill(~scores.new_tensor(masks).bool(), -np.inf)
