"""Two streaming passes: statistics, then Enum casts into a Parquet sink."""

import sys

import numpy as np
import polars as pl

COUNTS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def main(source: str, out: str) -> None:
    schema = (
        {"label": pl.Int64} | dict.fromkeys(COUNTS, pl.Int64) | dict.fromkeys(TOKENS, pl.String)
    )
    rows = pl.scan_csv(source, separator="\t", has_header=False, quote_char=None, schema=schema)
    found = rows.select(
        pl.col(COUNTS).min().name.suffix("<"),
        pl.col(COUNTS).max().name.suffix(">"),
        pl.col(TOKENS).drop_nulls().unique(maintain_order=True).implode(),
    ).collect(engine="streaming")

    columns, offset = [pl.col("label")], 0
    for name in COUNTS:
        edges = np.linspace(found[f"{name}<"][0], found[f"{name}>"][0], 1001)[1:]
        value = pl.col(name).fill_null(0)
        bucket = pl.lit(pl.Series(edges)).search_sorted(
            value + (1e-8 + 1e-5 * value.abs()), "right"
        )
        columns.append((bucket.cast(pl.Int64) + offset).alias(name))
        offset += 1001
    for name in TOKENS:
        vocabulary = found[name][0]
        ids = pl.col(name).cast(pl.Enum(vocabulary)).to_physical().cast(pl.Int64)
        columns.append(ids.fill_null(len(vocabulary)) + offset)
        offset += len(vocabulary) + 2
    rows.select(columns).sink_parquet(
        f"{out}/train.parquet", compression="snappy", statistics=False
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
