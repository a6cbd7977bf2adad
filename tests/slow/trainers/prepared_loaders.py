"""Loaders that go through `accelerator.prepare`, for `torchrun`. Saves what each one gave.

Usage: prepared_loaders.py FOLDER, which holds the datasets `even`, `odd` and `lists`.
"""

import json
import sys
from pathlib import Path

from accelerate import Accelerator
from torch.utils.data import DataLoader

import shardmill


def main(folder: Path) -> None:
    accelerator = Accelerator(cpu=True)

    def epochs(name="even", steps=None, lists="padded", config=None, **options):
        rows = shardmill.load(folder / name).torch_dataset("train", 10, shuffle=True, lists=lists)
        if steps:
            rows.set_epoch(4)
            rows.load_state_dict(rows.state_dict(steps))
        accelerator.dataloader_config = type(accelerator.dataloader_config)(**config or {})
        try:
            batches = accelerator.prepare(DataLoader(rows, batch_size=None, **options))
            return [len(batches), *([b["row"].tolist() for b in batches] for _ in range(2))]
        except shardmill.BadInput as refusal:
            return str(refusal)

    found = {
        "plain": epochs(),
        "forked": epochs(num_workers=2, persistent_workers=True),
        "spawned": epochs(num_workers=1, persistent_workers=True, multiprocessing_context="spawn"),
        "resumed": epochs(steps=3),
        "odd": epochs("odd"),
        "padded": epochs("lists"),
        "jagged": epochs("lists", lists="jagged"),
        "sharded": epochs(config={"dispatch_batches": False}),
        "stateful": epochs(config={"use_stateful_dataloader": True}),
    }
    (folder / f"rank-{accelerator.process_index}.json").write_text(json.dumps(found))
    accelerator.end_training()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
