"""Deriving scopes with the usual libraries, for the sides that have no deriver of their own."""

import os
from urllib.parse import urlsplit

import sqlglot
from sqlglot import exp


def tables(query):
    return sorted({table.name for table in sqlglot.parse_one(query, read="postgres").find_all(exp.Table)})


def scopes(args):
    if "url" in args:
        return [f"http:host:{urlsplit(args['url']).hostname}"]
    if "path" in args:
        return [f"fs:path:{os.path.realpath(args['path']).rpartition('/')[0]}"]
    return [f"sql:table:{table}" for table in tables(args["query"])]
