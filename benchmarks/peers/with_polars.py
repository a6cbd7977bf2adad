"""One streaming pass for the tokens and ranges, and one that casts to an Enum per column."""

import sys

import polars as pl

COUNTS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]
BUCKETS = 1000


def bucket_of(name: str, low: int, high: int) -> pl.Expr:
    count = pl.col(name).cast(pl.Float64).fill_null(0)
    nudged = count + (count.abs() * 1e-5 + 1e-8)
    return ((nudged - low) * (BUCKETS / (high - low))).cast(pl.Int32).clip(0, BUCKETS)


def id_of(name: str, vocabulary: pl.Series) -> pl.Expr:
    codes = pl.col(name).cast(pl.Enum(vocabulary)).to_physical()
    return codes.cast(pl.Int32).fill_null(vocabulary.len())


def main(source: str, out: str) -> None:
    types = dict.fromkeys(COUNTS, pl.Int32) | dict.fromkeys(TOKENS, pl.String)
    log = pl.scan_csv(
        source, schema={"label": pl.Int8} | types, has_header=False, separator="\t", quote_char=None
    )
    fitted = log.select(
        pl.col(TOKENS).drop_nulls().unique(maintain_order=True).implode(),
        pl.col(COUNTS).min().name.prefix("low "),
        pl.col(COUNTS).max().name.prefix("high "),
    ).collect(engine="streaming")
    ids = [bucket_of(n, fitted[f"low {n}"].item(), fitted[f"high {n}"].item()) for n in COUNTS]
    ids += [id_of(name, fitted[name].item()) for name in TOKENS]
    sizes = [BUCKETS + 1] * len(COUNTS) + [fitted[name].item().len() + 2 for name in TOKENS]
    shifted = [column + sum(sizes[:place]) for place, column in enumerate(ids)]
    log.select("label", *shifted).sink_parquet(f"{out}/train.parquet", compression="snappy")


if __name__ == "__main__":
    main(*sys.argv[1:])
