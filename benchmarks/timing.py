"""Timing several sides in turns, so that all meet the same noise."""

from itertools import count
from statistics import fmean, median
from time import perf_counter_ns
from typing import NamedTuple

_numbers = count()


class Took(NamedTuple):
    """Microseconds a call."""

    median: float
    mean: float

    @classmethod
    def of(cls, times):
        return cls(median(times), fmean(times))


def race(sides, rounds=12, calls=200):
    """Each side maps a number, never the same twice, to a function to time, which must return something true.

    What a side does before it returns the function is not timed. The first round warms up.
    """
    times = {name: [] for name in sides}
    for round in range(rounds + 1):
        for name, side in sides.items():
            for call in [side(next(_numbers)) for _ in range(calls)]:
                start = perf_counter_ns()
                succeeded = call()
                took = perf_counter_ns() - start
                assert succeeded, f"{name} did not do its job"
                if round:
                    times[name].append(took / 1000)
    return {name: Took.of(took) for name, took in times.items()}


def report(title, took):
    print(f"\n{title:<58}{'median µs':>11}{'mean µs':>11}")
    for name, each in took.items():
        print(f"  {name:<56}{each.median:>11.1f}{each.mean:>11.1f}")


def faster(what, ours, theirs, target):
    ratio = theirs.median / ours.median
    judge(f"{what}: {ratio:.2f}x as fast (means: {theirs.mean / ours.mean:.2f}x)", f"{target}x", ratio >= target)


def within(what, ours, theirs, target=None):
    ratio = ours.median / theirs.median
    finding = f"{what}: {ratio:.2f}x the time (means: {ours.mean / theirs.mean:.2f}x)"
    if target is None:
        print(f"  => {finding}", flush=True)
    else:
        judge(finding, f"within {target}x", ratio <= target)


def judge(finding, target, met):
    print(f"  => {finding}; target {target}: {'met' if met else 'MISSED'}", flush=True)
