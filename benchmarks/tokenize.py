"""`shardmill tokenize`, as a whole process, against a per-value encoder built as NeMo's is."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from itertools import islice

import numpy as np
from sklearn.preprocessing import QuantileTransformer

from benchmarks.measure import measure, running_server, shardmill
from shardmill import ColumnCodes, TabularTokenizer
from shardmill.plugins.jobs.tokenize.demo import write_payments
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import CategoryCode, Code, FloatCode


def per_value_encoder(code: Code) -> Callable[[str], list[int]]:
    """As in NeMo: a scikit-learn call for each float, and a dictionary look-up for each digit."""
    if isinstance(code, CategoryCode):
        return lambda item: [code.item_to_id[item]]
    tables = [{str(d): first + d for d in range(code.base)} for first, _ in code.code_range]
    if isinstance(code, FloatCode):
        knots = np.array(code.scaler.model_dump()["quantiles"])[:, None]
        scaler = QuantileTransformer(n_quantiles=len(knots)).fit(knots)
        scaler.quantiles_ = knots

    def encode(item: str) -> list[int]:
        if item == "nan":
            return code.encode(item)
        if isinstance(code, FloatCode):
            scaled = scaler.transform(np.array([[float(item)]]))[0, 0]
            steps = int((scaled - code.mval) * code.base**code.extra_digits)
        else:
            steps = int(float(item)) - code.int_min
        digits = [steps // code.base**place % code.base for place in range(code.code_len)]
        return [table[str(digit)] for table, digit in zip(tables, digits[::-1], strict=True)]

    return encode


def baseline_rate(table: str, out: str, rows: int) -> float:
    """Rows a second, with no time for reading, fitting or writing. Its ids must equal the run's."""
    codes = ColumnCodes.load(out)
    encoders = list(map(per_value_encoder, codes.column_codes.values()))
    with open(table) as file:
        lines = [line.rstrip("\n") for line in islice(file, 1, rows + 1)]
    started = time.perf_counter()
    ids = [
        [
            i
            for encode, cell in zip(encoders, line.split(","), strict=True)
            for i in encode(cell or "nan")
        ]
        for line in lines
    ]
    seconds = time.perf_counter() - started
    expected = np.array([[*row, TabularTokenizer(codes).eod] for row in ids]).ravel()
    written = np.fromfile(os.path.join(out, "table_text_document.bin"), "<u2", len(expected))
    np.testing.assert_array_equal(written, expected)
    return len(lines) / seconds


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--baseline-rows", type=int, default=2000)
    options = parser.parse_args(argv)
    with running_server(), tempfile.TemporaryDirectory() as folder:
        # The first, small run compiles the kernels.
        for number, rows in enumerate([1000, *options.rows]):
            table, out = write_payments(folder, rows), os.path.join(folder, f"out-{number}")
            as_nemo = "--floats", "scaled", "--settle-seconds", "0"
            run = measure(shardmill("tokenize", table, "--out", out, *as_nemo))
            if number:
                baseline = max(baseline_rate(table, out, options.baseline_rows) for _ in range(3))
                print(
                    f"{rows:>12,} rows: {run.wall:.1f} s, {rows / run.wall:,.0f} rows/s, "
                    f"peak {run.peak_bytes / 2**20:,.0f} MiB; per value {baseline:,.0f} rows/s; "
                    f"{rows / run.wall / baseline:,.0f} times as fast"
                )


if __name__ == "__main__":
    main()
