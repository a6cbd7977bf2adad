"""Tables to token ids and back, with the names and ids of NeMo's tabular tokenizer."""

from shardmill.plugins.jobs.tokenize.tabular_tokens.column_codes import ColumnCodes
from shardmill.plugins.jobs.tokenize.tabular_tokens.tokenizer import TabularTokenizer

__all__ = ["ColumnCodes", "TabularTokenizer"]
