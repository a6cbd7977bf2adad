"""Ray Data's own preprocessors. Its encoder numbers tokens in sorted order, with no offsets."""

import os
import sys
from pathlib import Path

# No telemetry, and loopback only.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import numpy as np
import pyarrow as pa
import ray
from pyarrow import csv
from ray.data.aggregate import Max, Min
from ray.data.preprocessors import OrdinalEncoder

COUNTS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def main(source: str, out: str) -> None:
    # With no cluster file in its home, Ray asks cloud metadata services where it is running.
    os.environ["HOME"] = out
    Path(out, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    ray.init(address="local", include_dashboard=False, log_to_driver=False)
    ray.data.DataContext.get_current().enable_progress_bars = False
    types = dict.fromkeys(COUNTS, pa.float64()) | dict.fromkeys(TOKENS, pa.string())
    rows = ray.data.read_csv(
        source,
        read_options=csv.ReadOptions(column_names=["label", *types], block_size=32 << 20),
        parse_options=csv.ParseOptions(delimiter="\t", quote_char=False),
        convert_options=csv.ConvertOptions(column_types=types),
    ).materialize()
    bounds = rows.aggregate(*(bound(name) for name in COUNTS for bound in (Min, Max)))

    def bucketize(table: pa.Table) -> pa.Table:
        for place, name in enumerate(COUNTS, 1):
            edges = np.linspace(bounds[f"min({name})"], bounds[f"max({name})"], 1001)[1:]
            values = table[name].fill_null(0).to_numpy()
            buckets = np.digitize(values + (1e-8 + 1e-5 * np.abs(values)), edges)
            table = table.set_column(place, name, pa.array(buckets))
        return table

    encoded = OrdinalEncoder(TOKENS).fit_transform(rows)
    encoded.map_batches(bucketize, batch_format="pyarrow").write_parquet(out)


if __name__ == "__main__":
    main(*sys.argv[1:])
