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
    return _where(sql, "digest", digest)


def by_rid(sql: Sql, rid: str) -> Claims | None:
    return _where(sql, "rid", rid)


def _where(sql: Sql, column: str, value: str) -> Claims | None:
    """Of several with one rid, the one that lasts longest."""
    rows = sql(f"SELECT claims FROM remits WHERE {column} = ? ORDER BY exp DESC LIMIT 1", (value,))
    if not rows:
        return None
    claims = rows[0][0]
    return (_parse_often if len(claims) < 4096 else Claims.model_validate_json)(claims)
