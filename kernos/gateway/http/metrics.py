"""Prometheus metrics. No label holds a tool, run, person or argument."""

import os
import re
from collections.abc import Iterator
from time import time
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from kernos.api import Decision, Verdict
from kernos.gateway.http.health import Findings
from kernos.gateway.http.wire import FAULTS
from kernos.reloading import Reloader

MAX_REASONS = 200
"""For each worker. Policies make up their own reasons, so further ones count as `other`."""

_BUCKETS = (0.00025, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_ALERTED = (*FAULTS, "signature_invalid", "token_malformed", "credential_invalid", "protected_target")


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        decisions = Counter("kernos_decisions", "Decisions", ["verdict"], registry=registry)
        self._verdicts = {verdict: decisions.labels(verdict) for verdict in get_args(Verdict)}
        self._refusals = Counter("kernos_refusals", "Denies and refused requests", ["reason"], registry=registry)
        # A series that starts at one shows no increase, so those that alerts watch start at zero.
        self._reasons = {reason: self._refusals.labels(reason) for reason in (*_ALERTED, "other")}
        self._latency = Histogram("kernos_decision_seconds", "Time to decide", buckets=_BUCKETS, registry=registry)
        self._warnings = Counter("kernos_warnings", "Results of `warn` rules", ["reason"], registry=registry)
        self._warned: set[str] = set()

    def decided(self, decision: Decision, seconds: float | None) -> None:
        self._verdicts[decision.verdict].inc()
        if seconds is not None:
            self._latency.observe(seconds)
        for warning in decision.warnings:
            if len(self._warned) < MAX_REASONS:
                self._warned.add(warning.reason)
            self._warnings.labels(warning.reason if warning.reason in self._warned else "other").inc()
        if decision.verdict == "deny":
            self.refused(decision.reason)

    def refused(self, reason: str) -> None:
        if reason not in self._reasons and len(self._reasons) < MAX_REASONS and re.fullmatch(r"[\w.-]{1,64}", reason):
            self._reasons[reason] = self._refusals.labels(reason)
        self._reasons.get(reason, self._reasons["other"]).inc()

    def exposition(self, findings: Findings, reloader: Reloader) -> bytes:
        counts = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(counts := CollectorRegistry())  # type: ignore[no-untyped-call]
        return generate_latest(counts) + generate_latest(_Gauges(findings, reloader))


class _Gauges(Collector):
    """What is true now, which any one worker can say for all."""

    def __init__(self, findings: Findings, reloader: Reloader) -> None:
        self._findings, self._reloader = findings, reloader

    def collect(self) -> Iterator[Metric]:
        checks, policy, pending = self._findings
        ready = GaugeMetricFamily("kernos_ready", "1 if this part could serve a decision", labels=["part"])
        for part, outcome in checks.items():
            ready.add_metric([part], outcome == "ok")
        yield ready
        bundle = policy.get("bundle") or {}
        age = bundle["age"] if bundle.get("signed") else time() - self._reloader.loaded_at
        gauges = {
            "approvals_pending": (pending, "Requests for approval that await an answer, in the whole store"),
            "bundle_age_seconds": (age if bundle else None, "Time since the policy in force was built or loaded"),
            "bundle_expiry_timestamp_seconds": (bundle.get("expires_at"), "When the bundle's lifetime ends"),
            "bundle_update_refused": (bool(policy.get("refused")), "1 while the published bundle is refused"),
            "bundle_unreachable": (bool(policy.get("unreachable")), "1 while the bundle's source cannot be read"),
            "config_refused": (self._reloader.state == "refused", "1 while an edit of the configuration is refused"),
        }
        for name, (value, meaning) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"kernos_{name}", meaning, value)
