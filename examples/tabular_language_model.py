"""Train a small language model on a table from scratch, and sample rows that are all valid.

    shardmill tokenize demo:20000 --out tokens --document-by card --validation 0.05
    python examples/tabular_language_model.py tokens --out samples.npy
    shardmill detokenize samples.npy --coder tokens --out samples.csv

Needs `torch` and `transformers`.
"""

import argparse
from itertools import chain, count, islice

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import shardmill

ROWS_PER_SAMPLE = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tokens", help="The output of `shardmill tokenize --validation SHARE`.")
    parser.add_argument("--out", required=True, help="The .npy file of sampled ids.")
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--no-masks", action="store_true", help="Sample freely, to compare.")
    args = parser.parse_args()

    torch.manual_seed(0)
    dataset, tokenizer = shardmill.load(args.tokens), shardmill.TabularTokenizer(args.tokens)
    window = ROWS_PER_SAMPLE * (sum(tokenizer.code_column.sizes) + 1)
    # No end-of-sequence id, so that sampling goes on into the next document.
    ids = {"bos_token_id": tokenizer.eod, "eos_token_id": None, "pad_token_id": None}
    model = GPT2LMHeadModel(
        GPT2Config(
            vocab_size=len(tokenizer), n_positions=window + 1, n_embd=64, n_layer=2, n_head=4, **ids
        )
    )

    print(f"Validation loss before: {validation_loss(model, dataset, window):.2f}")
    train(model, dataset, window, args.steps)
    print(f"Validation loss after: {validation_loss(model, dataset, window):.2f}")

    prompts = torch.full((-(-args.rows // ROWS_PER_SAMPLE), 1), tokenizer.eod)
    samples = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        do_sample=True,
        top_k=0,
        max_new_tokens=window,
        logits_processor=[] if args.no_masks else [tokenizer.logits_processor()],
    )
    np.save(args.out, samples.numpy())


def train(model: GPT2LMHeadModel, dataset: shardmill.Dataset, window: int, steps: int) -> None:
    loader = dataset.loader("train", 16, shuffle=True, window=window)

    def epoch(number: int):
        loader.set_epoch(number)
        return loader

    optimizer = torch.optim.AdamW(model.train().parameters(), 3e-3)
    for batch in islice(chain.from_iterable(map(epoch, count())), steps):
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        optimizer.step()


@torch.no_grad()
def validation_loss(model: GPT2LMHeadModel, dataset: shardmill.Dataset, window: int) -> float:
    batches = dataset.loader("validation", 64, window=window)
    return float(np.mean([loss_of(model.eval(), batch) for batch in batches]))


def loss_of(model: GPT2LMHeadModel, batch: dict[str, np.ndarray]) -> torch.Tensor:
    ids = torch.from_numpy(batch["ids"]).long()
    # Each window starts with a row, as a sample does after the id that ends a document.
    start = torch.full((len(ids), 1), model.config.bos_token_id)
    logits = model(torch.cat([start, ids[:, :-1]], dim=1)).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids.flatten())


if __name__ == "__main__":
    main()
