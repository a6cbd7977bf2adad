"""Train in PyTorch day after day, while the vocabularies grow and their ids are reused.

    python examples/daily_training.py DAYS OUT

DAYS is a folder of CSV files, one a day, with the columns user, item, category and click.
"""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn

import shardmill
from shardmill.flows.ctr import ctr

COLUMNS, WIDTH = ["user", "item", "category"], 8
RECIPE = shardmill.Recipe.model_validate(
    {"label": "click", "features": [{"columns": COLUMNS, "ops": "categorify"}]}
)


class Model(nn.Module):
    """An embedding table for each column, and a linear layer on their rows."""

    def __init__(self, sizes: dict[str, int]) -> None:
        super().__init__()
        self.tables = nn.ParameterDict({name: fresh_rows(sizes[name]) for name in COLUMNS})
        self.score = nn.Linear(WIDTH * len(COLUMNS), 1)

    def forward(self, batch: dict[str, Tensor]) -> Tensor:
        rows = [self.tables[name][batch[name]] for name in COLUMNS]
        scores: Tensor = self.score(torch.cat(rows, dim=1))
        return scores.squeeze(1)

    def follow(self, dataset: shardmill.Dataset, since: int) -> None:
        """Enlarge each table, and reset the rows whose ids now stand for other tokens."""
        for name, change in dataset.id_changes(since).items():
            old = self.tables[name].detach()
            table = torch.cat([old, fresh_rows(change.size - len(old))])
            table[change.reused] = fresh_rows(len(change.reused))
            self.tables[name] = table


def fresh_rows(count: int) -> Tensor:
    return torch.randn(count, WIDTH) * 0.01


def train(model: Model, dataset: shardmill.Dataset) -> float:
    """One pass. Gives the mean loss, of each batch before the model has learnt from it."""
    # A new optimizer, since the old one's state has the old tables' shapes.
    optimizer, losses = torch.optim.Adagrad(model.parameters(), lr=0.05), []
    for arrays in dataset.loader("train", 512, shuffle=True):
        batch = {name: torch.tensor(values) for name, values in arrays.items()}
        loss = nn.functional.binary_cross_entropy_with_logits(model(batch), batch["click"].float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return sum(losses) / len(losses)


def main(days: str, out: str) -> list[dict[str, float]]:
    torch.manual_seed(0)
    model, trained_on, log = None, None, []
    for day in sorted(Path(days).iterdir()):
        ctr(day, out, recipe=RECIPE, append=True, keep="7", grow=True, reuse_ids=True)
        dataset = shardmill.load(out, since=trained_on)
        if model is None or trained_on is None:
            model = Model(dataset.embedding_sizes)
        else:
            model.follow(dataset, since=trained_on)
        loss, trained_on = train(model, dataset), dataset.publication
        log.append({"rows": dataset.rows, "items": len(model.tables["item"]), "loss": loss})
    return log


if __name__ == "__main__":
    for number, entry in enumerate(main(*sys.argv[1:]), 1):
        print(f"day {number}: {entry['items']:,} item rows, loss {entry['loss']:.4f}")
