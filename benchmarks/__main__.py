"""Runs jobs beside their peers, checks that the outputs are equal, and prints the ratios."""

import argparse
import fnmatch
from statistics import geometric_mean

from benchmarks.job import Job, all_jobs
from benchmarks.race import Arena

HEADLINE = """clicks scalars one-by-one reduce arrays tokens csv photos python latency pack tar
lines parquet json-lines disk-cache indexable-floats-0"""


def report(job: Job, rates: dict[str, float]) -> float | None:
    """Prints a job's rates, and returns our lowest ratio to the peer."""
    ours = [name for name in rates if name.startswith("headrace")]
    sketches = [name for name in rates if name.startswith("sketch")]
    peers = [n for n in rates if n not in ours + sketches and n.startswith(job.versus or "")]
    rival = max(peers, key=rates.__getitem__, default=None)
    print(job.name)
    for name, rate in rates.items():
        line = f"  {name:<34}{rate:>14,.0f} /s"
        if name in ours and rival:
            ratio = rate / rates[rival]
            line += f"  {ratio:7.2f}x {rival}"
            if job.target:
                line += f" (target {job.target}x: {'met' if ratio >= job.target else 'MISSED'})"
        if name in ours and sketches:
            line += f"  {rate / max(map(rates.__getitem__, sketches)):.0%} of the sketch"
        print(line, flush=True)
    return min(rates[name] for name in ours) / rates[rival] if ours and rival else None


def main() -> None:
    jobs = all_jobs()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    listing = f"names or globs, by default the headline jobs, of: {', '.join(jobs)}"
    parser.add_argument("jobs", nargs="*", default=HEADLINE.split(), help=listing)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="run just the contenders that start with this")
    options = parser.parse_args()
    chosen = []
    for pattern in options.jobs:
        chosen += fnmatch.filter(jobs, pattern) or parser.error(f"no job matches {pattern!r}")
    with Arena() as arena:
        ratios = {
            name: ratio
            for name in chosen
            if (ratio := report(jobs[name], arena.race(jobs[name], options.rounds, options.only)))
        }
    if len(ratios) > 1:
        print(f"geometric mean of {len(ratios)} jobs: {geometric_mean(ratios.values()):.1f}x")
    raise SystemExit(any(ratio < (jobs[name].target or 0) for name, ratio in ratios.items()))


if __name__ == "__main__":
    main()
