"""Running a fuzzer's cases in a child process, so that a crash or a hang is told with its seed."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import sys
import time
import traceback
from collections import Counter
from typing import NamedTuple

# These compile the kernels, so their time does not count.
WARM_UP_CASES = 100
# No case is over a few kilobytes, so more than this comes from trusting a damaged length.
MAX_BYTES = 2 << 30


class Limits(NamedTuple):
    seeds: range
    seconds: float
    # Far more than any case takes, even one that compiles kernels.
    hang_seconds: float = 120


def supervised(check, name, limits):
    """Call `check(name, seed)` up to the limits. False after a failure, a crash or a hang."""
    # A kernel never returns to Python for a signal's handler, so another process must watch.
    context = multiprocessing.get_context("fork")
    seed = context.RawValue("q", limits.seeds.start)
    child = context.Process(target=_run_cases, args=(check, name, limits, seed))
    child.start()
    last = None
    while child.is_alive():
        if seed.value == last:
            os.kill(child.pid, signal.SIGABRT)  # which shows where it is
            child.join()
            print(f"{name}, seed {last}: hangs", flush=True)
            return False
        last = seed.value
        child.join(limits.hang_seconds)
    if child.exitcode < 0:
        print(f"{name}, seed {seed.value}: {signal.Signals(-child.exitcode).name}", flush=True)
    return child.exitcode == 0


def _run_cases(check, name, limits, current):
    """Show the first seed of each kind of failure."""
    faulthandler.enable(sys.__stderr__)
    outcomes, failures, started = Counter(), Counter(), time.process_time()
    for number, seed in enumerate(limits.seeds):
        if number <= WARM_UP_CASES:
            started = time.process_time()
        if time.process_time() - started > limits.seconds:
            break
        current.value = seed
        try:
            outcomes[check(name, seed)] += 1
        except Exception as error:
            kind = f"{type(error).__name__} in {traceback.extract_tb(error.__traceback__)[-1].name}"
            if kind not in failures:
                print(f"{name}, seed {seed}:", *traceback.format_exception(error, limit=-3))
            failures[kind] += 1
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    spent, found = time.process_time() - started, outcomes + failures
    print(f"{name}: {found.total():,} cases in {spent:.0f} s and {peak >> 20} MiB: {dict(found)}")
    sys.exit(bool(failures) or peak > MAX_BYTES)
