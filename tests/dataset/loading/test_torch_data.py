import warnings
from itertools import islice

import numpy as np
import pytest

from shardmill import BadInput
from tests.published import publish

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("small_sizes")


@pytest.fixture
def dataset(tmp_path):
    shards = [
        {"row": rows, "ids": [[int(row)] * (row % 3) for row in rows], "text": rows.astype(str)}
        for rows in np.split(np.arange(2000), [900])
    ]
    return publish(tmp_path, shards)


def rows_in(batches):
    return [row for batch in batches for row in batch["row"].tolist()]


def with_workers(rows, count, **options):
    with warnings.catch_warnings(action="ignore"):  # of more workers than cores
        return torch.utils.data.DataLoader(rows, batch_size=None, num_workers=count, **options)


def test_numbers_come_as_tensors_and_text_as_lists(dataset):
    batch = next(iter(dataset.torch_dataset(batch_size=3, lists="jagged")))

    assert batch.pop("text") == ["0", "1", "2"]
    assert all(isinstance(values, torch.Tensor) for values in batch.values())
    assert {name: values.tolist() for name, values in batch.items()} == {
        "row": [0, 1, 2],
        "ids__values": [1, 2, 2],
        "ids__offsets": [0, 0, 1, 3],
    }


def test_workers_keep_a_ranks_order_through_epochs_and_a_resume(dataset):
    order = {"batch_size": 64, "shuffle": True, "rank": 1, "world_size": 2}
    alone, rows = dataset.loader(**order), dataset.torch_dataset(**order)
    batches = with_workers(rows, 2, persistent_workers=True)

    for epoch in (0, 1):
        alone.set_epoch(epoch)
        rows.set_epoch(epoch)
        assert rows_in(batches) == rows_in(alone)
    rows.set_epoch(1)
    begun = rows_in(islice(batches, 5))
    with pytest.raises(BadInput, match="Workers read ahead"):
        rows.state_dict()
    resumed = dataset.torch_dataset(**order)
    resumed.load_state_dict(rows.state_dict(steps=5))

    assert begun + rows_in(with_workers(resumed, 1)) == rows_in(alone)
    assert len(batches) == len(alone) == 16
