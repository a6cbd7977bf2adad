"""Each row comes once an epoch, in that epoch's order, under the real training libraries."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tests.docs.pages import ROOT, blocks_of
from tests.published import publish
from tests.slow.trainers.launching import python, torchrun

torch = pytest.importorskip("torch")
HERE = Path(__file__).parent
SECONDS = 280
# Added to the manual's model, so that it notes the rows that reach it.
RECORDING = """
def note(model, inputs):
    with open(f"rank-{torch.distributed.get_rank()}.jsonl", "a") as log:
        print(inputs[0]["row"].tolist(), file=log)


torch.nn.modules.module.register_module_forward_pre_hook(
    lambda module, inputs: note(module, inputs) if isinstance(module, Model) else None
)
"""
TF_DATASET = """
import os, shardmill

batches = shardmill.load("shards").tf_dataset("train", 512, shuffle=True)
with open(f"rank-{os.environ['RANK']}.jsonl", "w") as log:
    for epoch in range(3):
        for batch in batches:
            print(batch["row"].numpy().tolist(), file=log)
"""


def numbered(folder, count):
    return publish(folder, [{"row": rows} for rows in np.array_split(np.arange(count), 3)])


def orders(dataset, *epochs):
    """The rows of some epochs, one after another. Each has all rows, in an order of its own."""
    loader, found = dataset.loader(shuffle=True), []
    for epoch in epochs:
        loader.set_epoch(epoch)
        found.append([row for batch in loader for row in batch["row"].tolist()])
        assert sorted(found[-1]) == list(range(dataset.rows))
    assert len(set(map(tuple, found))) == len(set(epochs))
    return [row for order in found for row in order]


def in_step(ranks):
    return [row for step in zip(*ranks, strict=True) for batch in step for row in batch]


def logged(folder, pattern="rank-*.jsonl"):
    logs = sorted(folder.glob(pattern))
    return in_step([list(map(json.loads, log.read_text().splitlines())) for log in logs])


@pytest.mark.parametrize("library", ["torchrun", "accelerate", "lightning", "tensorflow"])
def test_the_manuals_programs_get_each_row_once_an_epoch_on_two_processes(tmp_path, library):
    pytest.importorskip(library.removesuffix("run"))
    rows = np.arange(2049)  # two steps, and a single row
    ids = pa.FixedSizeListArray.from_arrays(np.repeat(rows % 7, 2), 2)
    columns = {"row": rows, "sparse_feature": ids, "label": rows % 2}
    dataset = publish(tmp_path / "shards", [columns], embedding_sizes={"all": 7})
    files = {block.file: block.code for block in blocks_of(ROOT / "docs/training.md")}
    (tmp_path / "model.py").write_text(files["model.py"] + RECORDING)
    program = TF_DATASET if library == "tensorflow" else files[f"with_{library}.py"]
    (tmp_path / "train.py").write_text(program)

    launch, ranks = (python, ()) if library == "lightning" else (torchrun, (2,))
    with launch(*ranks, "train.py", cwd=tmp_path) as launcher:
        assert launcher.wait(SECONDS) == 0

    assert len(list(tmp_path.glob("rank-*"))) == 2
    assert logged(tmp_path) == orders(dataset, 0, 1, 2)


def test_a_loader_that_accelerate_prepares_is_exact_or_refused(tmp_path):
    pytest.importorskip("accelerate")
    even = numbered(tmp_path / "even", 106)
    numbered(tmp_path / "odd", 107)
    publish(tmp_path / "lists", [{"row": [0, 1], "ids": [[1], [2, 3]]}])

    with torchrun(2, HERE / "prepared_loaders.py", tmp_path) as launcher:
        assert launcher.wait(SECONDS) == 0

    ranks = [json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in range(2)]

    def rows_of(case):
        return [row for at in (1, 2) for row in in_step([rank[case][at] for rank in ranks])]

    for case in ("plain", "forked", "spawned"):
        assert rows_of(case) == orders(even, 0, 1), case
        assert [rank[case][0] for rank in ranks] == [6, 6], case
    assert rows_of("resumed") == orders(even, 4, 4)[60:]
    for case, cause in {
        "odd": "would repeat rows, since 107 do not divide",
        "padded": "cannot join batches of 'ids'",
        "jagged": "would cut jagged lists",
        "sharded": "would drop or repeat whole batches",
        "stateful": "ahead of the trainer",
    }.items():
        assert all(cause in rank[case] for rank in ranks), case


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn", "ddp_fork"])
def test_lightning_shuffles_each_epoch_anew_in_persistent_workers(tmp_path, strategy):
    pytest.importorskip("lightning")
    dataset = numbered(tmp_path / "data", 107)

    with python(HERE / "lightning_training.py", tmp_path / "data", tmp_path, strategy) as launcher:
        assert launcher.wait(SECONDS) == 0

    assert logged(tmp_path) == orders(dataset, 0, 1, 2)


@pytest.mark.filterwarnings("ignore")  # Lightning's advice on workers and checkpoints
@pytest.mark.parametrize("wrapper", ["none", "DataLoader", "workers", "StatefulDataLoader"])
@pytest.mark.parametrize("moment", ["a step", "an epoch", "a validation"])
def test_lightning_resumes_from_any_checkpoint_at_its_row(tmp_path, wrapper, moment):
    lightning = pytest.importorskip("lightning")
    from torchdata.stateful_dataloader import StatefulDataLoader

    from tests.slow.trainers.lightning_training import QUIET, Recorder

    dataset = numbered(tmp_path / "data", 37)
    workers = {"num_workers": 2, "persistent_workers": True}
    wrap = {
        "none": lambda rows: rows,
        "DataLoader": lambda rows: torch.utils.data.DataLoader(rows, None),
        "workers": lambda rows: torch.utils.data.DataLoader(rows, None, **workers),
        "StatefulDataLoader": lambda rows: StatefulDataLoader(rows, None, **workers),
    }[wrapper]

    def fit(folder, checkpoint=None):
        folder.mkdir()
        saving = lightning.pytorch.callbacks.ModelCheckpoint(
            folder, "{step}", save_top_k=-1, every_n_train_steps=1 if moment == "a step" else None
        )
        options = {"max_epochs": 3, "callbacks": [saving], "num_sanity_val_steps": 0, **QUIET}
        options["val_check_interval"] = 2 if moment == "a validation" else 1.0
        batches = wrap(dataset.torch_dataset("train", 10, shuffle=True))
        validation = dataset.torch_dataset("train", 10) if moment == "a validation" else None
        trainer = lightning.Trainer(accelerator="cpu", **options)
        trainer.fit(Recorder(folder), batches, validation, ckpt_path=checkpoint)
        validated = logged(folder, "validated.jsonl")
        assert validated == list(range(37)) * (len(validated) // 37)
        return logged(folder)

    expected = orders(dataset, 0, 1, 2)
    assert fit(tmp_path / "unbroken") == expected
    for step in {"a step": (3, 4, 5), "an epoch": (4, 8), "a validation": (4, 6)}[moment]:
        done = 37 * (step // 4) + 10 * (step % 4)
        resumed = fit(tmp_path / str(step), tmp_path / f"unbroken/step={step}.ckpt")
        assert resumed == expected[done:], step
