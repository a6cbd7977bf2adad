"""Train a next-item model in PyTorch, and rank all items for each user's last rating.

    python examples/sequential_model.py ml-100k.inter OUT

The data is MovieLens 100K (Harper and Konstan). The model is a small GRU4Rec (Hidasi and others).
"""

import sys
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

import shardmill
from shardmill.flows.ctr import ctr

EPOCHS, WIDTH, TOP = 4, 64, 10
# The ids of the recipe's `layout`, before the first item's.
PADDING, UNSEEN = 0, 1


class NextItem(nn.Module):
    """Scores every item as the one that follows a history."""

    def __init__(self, items: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(items, WIDTH, padding_idx=PADDING)
        self.gru = nn.GRU(WIDTH, WIDTH, batch_first=True)
        self.scores = nn.Linear(WIDTH, items)

    def forward(self, history: Tensor) -> Tensor:
        # Histories are padded at the start, so the last state follows the latest item.
        _, state = self.gru(self.embedding(history))
        scores: Tensor = self.scores(state[0])
        return scores


def examples(dataset: shardmill.Dataset, split: str) -> Iterator[tuple[Tensor, Tensor]]:
    for batch in dataset.batches(split, 256):
        yield torch.tensor(batch["history"]), torch.tensor(batch["item_id"])


def evaluate(dataset: shardmill.Dataset, score: Callable[[Tensor], Tensor]) -> dict[str, float]:
    """Hit rate and NDCG over all items. A tie, or an item that training never saw, is a loss."""
    ranks = []
    for history, item in examples(dataset, "test"):
        scores = score(history)
        rank = (scores[:, UNSEEN + 1 :] >= scores.gather(1, item[:, None])).sum(1)
        ranks.append(torch.where(item == UNSEEN, TOP + 1, rank))
    rank = torch.cat(ranks)
    is_hit = rank <= TOP
    gain = is_hit / torch.log2(rank + 1)
    return {"hit_rate": is_hit.float().mean().item(), "ndcg": gain.mean().item()}


def main(ratings: str, out: str) -> dict[str, dict[str, float]]:
    ctr(inputs=[ratings], out=out, recipe="movielens-sequences")
    dataset = shardmill.load(out)
    items = dataset.embedding_sizes["item_id"]

    torch.manual_seed(0)
    model = NextItem(items)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    for _ in range(EPOCHS):
        for history, item in examples(dataset, "train"):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(history), item).backward()
            optimizer.step()

    popularity = torch.cat([item for _, item in examples(dataset, "train")]).bincount(None, items)
    with torch.no_grad():
        return {
            "model": evaluate(dataset, model),
            "most popular": evaluate(dataset, lambda history: popularity.expand(len(history), -1)),
        }


if __name__ == "__main__":
    for name, result in main(*sys.argv[1:]).items():
        print(f"{name}: hit rate {result['hit_rate']:.3f}, NDCG {result['ndcg']:.3f} at {TOP}")
