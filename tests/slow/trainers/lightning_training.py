"""A Lightning module that notes the rows of every step in FOLDER/rank-N.jsonl.

Usage: lightning_training.py DATASET FOLDER STRATEGY trains it on two processes, with workers.
"""

import json
import sys
from pathlib import Path

import lightning
import torch

import shardmill

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Recorder(lightning.LightningModule):
    def __init__(self, folder):
        super().__init__()
        self.weight, self.folder = torch.nn.Parameter(torch.ones(1)), folder

    def training_step(self, batch):
        with open(self.folder / f"rank-{self.global_rank}.jsonl", "a") as log:
            print(json.dumps(batch["row"].tolist()), file=log)
        return self.weight.sum()

    def validation_step(self, batch):
        with open(self.folder / "validated.jsonl", "a") as log:
            print(json.dumps(batch["row"].tolist()), file=log)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


if __name__ == "__main__":
    rows = shardmill.load(sys.argv[1]).torch_dataset("train", 10, shuffle=True)
    batches = torch.utils.data.DataLoader(rows, None, num_workers=2, persistent_workers=True)
    options = {"devices": 2, "strategy": sys.argv[3], "max_epochs": 3, **QUIET}
    trainer = lightning.Trainer(accelerator="cpu", enable_checkpointing=False, **options)
    trainer.fit(Recorder(Path(sys.argv[2])), batches)
