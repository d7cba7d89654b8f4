"""The claims of every remit that has acted, kept once, for events to refer to by digest. Never the token."""

from collections.abc import Sequence

from kernos.remit.claims import Claims
from kernos.remit.token import Remit
from kernos.store.database import Change, Sql, marks


def remember(change: Change, remit: Remit) -> None:
    row = (remit.digest, remit.rids[-1], remit.rids[0], remit.document["exp"], remit.text.decode())
    change.write("INSERT INTO remits (digest, rid, tree, exp, claims) VALUES (?,?,?,?,?) ON CONFLICT DO NOTHING", *row)


def stored(sql: Sql, remits: Sequence[Remit]) -> set[str]:
    """The digests of those that the store has."""
    digests = [remit.digest for remit in remits]
    return {digest for (digest,) in sql(f"SELECT digest FROM remits WHERE digest IN ({marks(len(digests))})", digests)}


def require_new(change: Change, remit: Remit) -> None:
    change.unless("SELECT 1 FROM remits WHERE digest = ?", remit.digest)


def by_digest(sql: Sql, digest: str) -> Claims | None:
    return _where(sql, "digest", digest)


def by_rid(sql: Sql, rid: str) -> Claims | None:
    return _where(sql, "rid", rid)


def last_under(sql: Sql, stem: str) -> Claims | None:
    """Of the rids that are this stem and eight digits, the highest."""
    query = "SELECT claims FROM remits WHERE rid BETWEEN ? AND ? ORDER BY rid DESC, exp DESC LIMIT 1"
    rows = sql(query, (stem + "0" * 8, stem + "9" * 8))
    return Claims.model_validate_json(rows[0][0]) if rows else None


def _where(sql: Sql, column: str, value: str) -> Claims | None:
    """Of several with one rid, the one that lasts longest."""
    rows = sql(f"SELECT claims FROM remits WHERE {column} = ? ORDER BY exp DESC LIMIT 1", (value,))
    return Claims.model_validate_json(rows[0][0]) if rows else None
