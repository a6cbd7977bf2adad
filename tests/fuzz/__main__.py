"""Feed damaged and odd input to parsers, with the kernels' bounds checks on.

python -m tests.fuzz delimited numbers times tfrecord sequencefile --seconds 600

A parser must give rows or `BadInput`. Where there is a plain way to the same rows, they must agree.
"""

import argparse
import os
import sys
import tempfile

with tempfile.TemporaryDirectory() as kernels:
    # Before Numba is imported. Its cache does not tell checked machine code from unchecked.
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=kernels)
    from tests.fuzz.campaign import Limits, supervised
    from tests.fuzz.parsers import PARSERS, check

    parser = argparse.ArgumentParser("python -m tests.fuzz", description=__doc__)
    parser.add_argument("parsers", nargs="+", choices=PARSERS)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time, for each parser")
    parser.add_argument("--cases", type=int, default=sys.maxsize, help="the most for each parser")
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    limits = Limits(range(args.first_seed, args.first_seed + args.cases), args.seconds)
    sys.exit([supervised(check, name, limits) for name in args.parsers].count(False))
