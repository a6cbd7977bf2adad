import copy
import pickle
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


def order_of(dataset, epoch, **order):
    loader = dataset.loader(**{"batch_size": 64, "shuffle": True} | order)
    loader.set_epoch(epoch)
    return rows_in(loader)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda rows: pickle.loads(pickle.dumps(rows))])
def test_a_copy_hears_its_own_set_epoch_in_persistent_workers(dataset, clone):
    original = dataset.torch_dataset(batch_size=64, shuffle=True)
    rows = clone(original)
    batches = with_workers(rows, 2, persistent_workers=True)

    assert rows_in(batches) == order_of(dataset, 0)
    rows.set_epoch(7)
    assert rows_in(batches) == order_of(dataset, 7)
    assert rows_in(original) == order_of(dataset, 0)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("steps", [3, 30])
def test_a_look_through_workers_keeps_a_loaded_position(dataset, steps):
    rows = dataset.torch_dataset(batch_size=64, shuffle=True)
    rows.load_state_dict(rows.state_dict(steps))
    batches = with_workers(rows, 2)

    next(iter(batches))
    rows.set_epoch(0)

    assert rows_in(batches) == order_of(dataset, 0)[64 * steps :]
    assert rows_in(with_workers(rows, 3)) == order_of(dataset, 0)


def test_a_dataset_takes_its_rank_from_a_group_that_is_made_after_it(dataset, monkeypatch):
    rows, expected = (
        dataset.torch_dataset(batch_size=64),
        dataset.loader(None, 64, rank=2, world_size=3),
    )
    with monkeypatch.context() as group:
        for name, answer in {"is_initialized": True, "get_rank": 2, "get_world_size": 3}.items():
            group.setattr(torch.distributed, name, lambda answer=answer: answer)
        assert (len(rows), rows_in(rows)) == (11, rows_in(expected))
        for_a_spawned_worker = pickle.dumps(rows)

    assert rows_in(pickle.loads(for_a_spawned_worker)) == rows_in(expected)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'")
class TestStatefulDataLoader:
    @pytest.fixture
    def made(self, dataset):
        stateful = pytest.importorskip("torchdata.stateful_dataloader")

        def made(workers, batch_size=64, **options):
            rows = dataset.torch_dataset(batch_size=batch_size, shuffle=True, rank=1, world_size=2)
            return rows, stateful.StatefulDataLoader(rows, None, num_workers=workers, **options)

        return made

    @pytest.mark.parametrize(("workers", "persist"), [(0, False), (3, False), (2, True)])
    def test_it_resumes_twice_within_an_epoch_and_goes_on(self, dataset, made, workers, persist):
        seen, state = [], {}
        for steps in (5, 9, None):
            rows, batches = made(workers, persistent_workers=persist)
            batches.load_state_dict(state)
            if steps != 9:  # the state has its epoch
                rows.set_epoch(2)
            seen += rows_in(islice(batches, steps))
            state = batches.state_dict()
        rows.set_epoch(3)

        assert seen == order_of(dataset, 2, rank=1, world_size=2)
        assert rows_in(batches) == order_of(dataset, 3, rank=1, world_size=2)

    @pytest.mark.parametrize("workers", [0, 2])
    @pytest.mark.parametrize("steps", [16, None], ids=["on the last batch", "after the loop"])
    def test_the_next_epoch_follows_a_state_from_an_end(self, dataset, made, workers, steps):
        _, before = made(workers)
        list(islice(before, steps))
        rows, batches = made(workers)

        batches.load_state_dict(before.state_dict())
        rows.set_epoch(1)

        assert rows_in(batches) == order_of(dataset, 1, rank=1, world_size=2)

    def test_workers_states_are_refused_with_another_batch_size(self, made):
        (_, before), (_, batches) = made(2), made(2, batch_size=50)
        next(iter(before))
        batches.load_state_dict(before.state_dict())

        with pytest.raises(BadInput, match="2 workers and 128 rows a step, not 2 workers and 100"):
            iter(batches)
