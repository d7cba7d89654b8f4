"""Deriving scopes and recording calls with the usual libraries, for the sides that do not do so themselves."""

import os
import random
import sqlite3
import time
from urllib.parse import urlsplit

import sqlglot
from sqlglot import exp

BODY = "x" * 570
"""With its run and time, a row has about 620 bytes, as one of Kernos's events does."""


def tables(query):
    return sorted({table.name for table in sqlglot.parse_one(query, read="postgres").find_all(exp.Table)})


def scopes(args):
    if "url" in args:
        return [f"http:host:{urlsplit(args['url']).hostname}"]
    if "path" in args:
        return [f"fs:path:{os.path.realpath(args['path']).rpartition('/')[0]}"]
    return [f"sql:table:{table}" for table in tables(args["query"])]


class Recorded:
    """A peer that serves a fleet, and records each call with one bare insert. Each run has a row already."""

    def __init__(self, file, peer, runs):
        self._peer, self._runs, self._store = peer, runs, sqlite3.connect(file, isolation_level=None)
        self._store.executescript(
            """PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;
            CREATE TABLE events (id INTEGER PRIMARY KEY, run TEXT, at INTEGER, body TEXT);
            CREATE INDEX events_by_run ON events (run)"""
        )
        self._kept = {run["run"]: peer.keep(run) for run in runs}
        for run in runs:
            self._record(run["run"])

    def _record(self, run):
        return self._store.execute("INSERT INTO events VALUES (NULL, ?, ?, ?)", (run, time.time_ns(), BODY))

    def deciding(self, call):
        """A side for `race`, in which each call is that of a run picked at random."""

        def side(n):
            run = random.choice(self._runs)["run"]
            authorize = self._peer.call(self._kept[run], *call(n))
            return lambda: authorize() and self._record(run)

        return side

    def first_calls(self, work):
        """A side for `race`, in which each call is a new run's."""

        def side(n):
            run = work.new_run()
            authorize = self._peer.call(self._peer.keep(run), *work.url(n), new_token=True)
            return lambda: authorize() and self._record(run["run"])

        return side
