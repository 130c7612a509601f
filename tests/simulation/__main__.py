"""Runs one seed, or a range: `python -m tests.simulation 0 9999`."""

import argparse
import json
import sys
from collections import Counter

from tests.simulation.world import simulate

parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
parser.add_argument("first", type=int, help="the first seed")
parser.add_argument("last", type=int, nargs="?", help="the last seed; by default the first")
parser.add_argument("--log", action="store_true", help="print each seed's log")
options = parser.parse_args()
seeds = range(options.first, (options.first if options.last is None else options.last) + 1)
if not seeds:
    parser.error("the last seed must not be below the first")

failures, records, mishaps = 0, 0, Counter()
for seed in seeds:
    try:
        outcome = simulate(seed)
    except Exception as error:
        error.add_note(f"Repeat it with: python -m tests.simulation {seed}")
        raise
    if options.log:
        print(*map(json.dumps, outcome.records), sep="\n")
    if outcome.problems:
        failures += 1
        print(outcome, flush=True)
    records += len(outcome.records)
    mishaps += outcome.mishaps
print(f"{len(seeds):,} seeds, {failures:,} failed, {records:,} records.")
print(", ".join(f"{name}: {count:,}" for name, count in sorted(mishaps.items())))
sys.exit(bool(failures))
