import pytest

from shardmill.dataset.loading import order, reading
from shardmill.plugins.formats import npy, parquet, row_blocks


@pytest.fixture
def small_sizes(monkeypatch):
    """Blocks and buffers so small that a few thousand rows fill many of each."""
    monkeypatch.setattr(row_blocks, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(npy, "BLOCK_BYTES", 4000)
    monkeypatch.setattr(parquet, "ROW_GROUP_BYTES", 4000)
    monkeypatch.setattr(parquet, "DECODED_BYTES", 3000)
    monkeypatch.setattr(order, "SHUFFLE_BYTES", 40_000)
    monkeypatch.setattr(order, "ORDERED_BYTES", 30_000)
    monkeypatch.setattr(reading, "GROUP_BYTES", 10_000)
