"""python -m benchmarks runs every benchmark; python -m benchmarks NAME [OPTIONS] runs one."""

import sys
from importlib import import_module

NAMES = (
    "polars",
    "paths",
    "kernels",
    "serial",
    "ctr",
    "audit",
    "proposals",
    "events",
    "second_logs",
    "year",
    "corrections",
    "serving",
    "online",
    "encoder",
    "loader",
    "side_by_side",
    "scale",
    "small_jobs",
    "ood_text",
    "diphones",
    "tokenize",
    "seqfile",
    "bag",
    "cluster",
    "kill_runs",
)

if sys.argv[1:] and sys.argv[1] not in NAMES:
    sys.exit(f"{__doc__}\nNames: {', '.join(NAMES)}")
for name in sys.argv[1:2] or NAMES:
    print(f"== {name}", flush=True)
    import_module(f"benchmarks.{name}").main(sys.argv[2:])
