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
    ranges = rows.select(
        pl.col(COUNTS).min().name.suffix("<"), pl.col(COUNTS).max().name.suffix(">")
    )
    distinct = [rows.select(name).drop_nulls().unique(maintain_order=True) for name in TOKENS]
    bounds, *vocabularies = pl.collect_all([ranges, *distinct], engine="streaming")

    columns, offset = [pl.col("label")], 0
    for name in COUNTS:
        edges = np.linspace(bounds[f"{name}<"][0], bounds[f"{name}>"][0], 1001)[1:]
        value = pl.col(name).fill_null(0)
        bucket = (value + (1e-8 + 1e-5 * value.abs())).cut(edges.tolist(), left_closed=True)
        columns.append(bucket.to_physical().cast(pl.Int64) + offset)
        offset += 1001
    for name, vocabulary in zip(TOKENS, vocabularies, strict=True):
        ids = pl.col(name).cast(pl.Enum(vocabulary[name])).to_physical().cast(pl.Int64)
        columns.append(ids.fill_null(len(vocabulary)) + offset)
        offset += len(vocabulary) + 2
    rows.select(columns).sink_parquet(
        f"{out}/train.parquet", compression="snappy", statistics=False
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
