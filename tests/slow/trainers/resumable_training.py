"""A distributed training run for `torchrun`, which notes the rows of every step.

Usage: resumable_training.py DATASET FOLDER WORKERS [LAST_STEP]. After LAST_STEP, it hangs.
"""

import json
import signal
import sys
from pathlib import Path

import torch
from torch import distributed

import shardmill

GLOBAL_BATCH, EPOCHS, CHECKPOINT_STEPS = 600, 2, 10


def main(dataset: str, folder: Path, workers: int, last_step: int | None) -> None:
    distributed.init_process_group("gloo")
    rank, world_size = distributed.get_rank(), distributed.get_world_size()
    rows = shardmill.load(dataset).torch_dataset("train", GLOBAL_BATCH // world_size, shuffle=True)
    batches = torch.utils.data.DataLoader(rows, batch_size=None, num_workers=workers)
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 1, dtype=torch.float64)
    step, first_epoch, checkpoint = 0, 0, folder / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        rows.load_state_dict(saved["rows"])
        step, first_epoch = saved["step"], saved["rows"]["epoch"]
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5 * world_size / GLOBAL_BATCH)

    with open(folder / f"rank-{rank}-of-{world_size}.jsonl", "w", buffering=1) as log:
        for epoch in range(first_epoch, EPOCHS):
            rows.set_epoch(epoch)
            for taken, batch in enumerate(batches, 1):
                optimizer.zero_grad()
                scores, labels = parallel(batch["x"].double())[:, 0], batch["label"].double()
                torch.nn.BCEWithLogitsLoss(reduction="sum")(scores, labels).backward()
                optimizer.step()
                step += 1
                print(json.dumps([step, rank, batch["row"].tolist()]), file=log)
                if rank == 0 and step % CHECKPOINT_STEPS == 0:
                    state = {"model": model.state_dict(), "rows": rows.state_dict(taken)}
                    torch.save(state | {"step": step}, checkpoint)
                if step == last_step:
                    distributed.barrier()
                    (folder / "hanging").touch()
                    signal.pause()
    if rank == 0:
        (folder / "weights.json").write_text(json.dumps(model.weight[0].tolist()))
    distributed.destroy_process_group()


if __name__ == "__main__":
    last = int(sys.argv[4]) if sys.argv[4:] else None
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), last)
