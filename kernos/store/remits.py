"""The claims of every remit that has acted, kept once, for events to refer to by digest. Never the token."""

from functools import lru_cache

from kernos.documents import to_sorted_json
from kernos.remit.claims import Claims
from kernos.remit.token import Remit
from kernos.store.database import Sql

_parse_often = lru_cache(maxsize=256)(Claims.model_validate_json)


def remember(sql: Sql, remit: Remit) -> None:
    sql(
        "INSERT INTO remits (digest, rid, tree, exp, claims) VALUES (?,?,?,?,?) ON CONFLICT DO NOTHING",
        (remit.digest, remit.claims.rid, remit.rids[0], remit.claims.exp, to_sorted_json(remit.document).decode()),
    )


def by_digest(sql: Sql, digest: str) -> Claims | None:
    return next(iter(_where(sql, "digest", digest)), None)


def by_rid(sql: Sql, rid: str) -> Claims | None:
    return next(iter(_where(sql, "rid", rid)), None)


def in_tree(sql: Sql, tree: str) -> list[Claims]:
    return _where(sql, "tree", tree)


def _where(sql: Sql, column: str, value: str) -> list[Claims]:
    rows = sql(f"SELECT claims FROM remits WHERE {column} = ? ORDER BY exp DESC, rid", (value,))
    return [(_parse_often if len(claims) < 4096 else Claims.model_validate_json)(claims) for (claims,) in rows]
