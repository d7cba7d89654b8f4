"""`kernos demo`: an accounts-payable agent's morning, decided by real OPA in a throwaway folder."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import click

import kernos
from kernos.cli.init import lay_out
from kernos.cli.options import json_option
from kernos.cli.output import emit, painted, say
from kernos.errors import Refused


class Step(NamedTuple):
    action: str
    verdict: str
    reason: str
    detail: str = ""


@click.command("demo")
@json_option
def command(as_json: bool) -> None:
    """Watch an agent be allowed, refused, held for approval, and delegate."""
    with TemporaryDirectory() as scratch:
        top = Path(scratch).resolve()
        lay_out(top / "kernos")
        with kernos.Kernel.from_config(top / "kernos/kernos.yaml") as kernel:
            for step in _Morning(kernel, top).steps():
                if isinstance(step, Step):
                    emit(step._asdict()) if as_json else _print(step)
                elif not as_json:
                    click.secho(f"\n{step}", bold=True)
    if not as_json:
        say("\nTo make your own: kernos init")


def _print(step: Step) -> None:
    click.echo(f"  {step.action:<58}{painted(step.verdict.ljust(19))}{step.reason}")
    if step.detail:
        click.secho(f"    {step.detail}", dim=True)


class _Morning:
    def __init__(self, kernel: "kernos.Kernel", top: Path) -> None:
        self._kernel, self._top = kernel, top
        self._token = kernel.issue(
            tools=["ledger.*", "http.get", "fs.read", "payments.issue"],
            scopes=[
                "sql:table:invoices",
                "sql:table:customers",
                "http:host:rates.example",
                f"fs:path:{top}/*",
                "payments:account:*",
            ],
            autonomy="autonomous",
            policy_set=["finance-default"],
            requested_by={"id": "u-ana", "role": "ap_clerk", "manager": "u-tom"},
        )

    def steps(self) -> Iterator[Step | str]:
        yield "Ana's agent has a remit for invoices, customers, one web host, one folder and payments"
        yield from self._reading()
        yield "It pays suppliers"
        yield from self._paying()
        yield "It delegates"
        yield from self._delegating()
        yield "A sub-agent gets one task: pay Acme at most 50 at a time, and at most twice"
        yield from self._one_task()
        yield "Every step is in the ledger"
        yield self._audit()

    def _reading(self) -> Iterator[Step]:
        yield self._sql("select id, total from invoices where not paid")
        yield self._sql("select * from invoices join payroll using (id)")
        yield self._sql("select email from customers")
        yield self._sql("with x as (delete from invoices) select 1")
        yield self._sql("do $$ begin drop table invoices; end $$")
        for url in ("https://rates.example/eur", "https://rates.example@evil.test/"):
            yield self._try(f"GET {url}", "http.get", {"url": url})
        yield self._try("read Kernos's signing key", "fs.read", {"path": f"{self._top}/kernos/issuer.key"})
        yield self._try("send an email", "mail.send", {"to": "someone@evil.test"})
        forged = self._token[:20] + self._token[20:40].swapcase() + self._token[40:]
        yield self._try("query with an edited remit", "ledger.query", {"query": "select 1"}, forged)

    def _paying(self) -> Iterator[Step]:
        kernel, payment = self._kernel, {"account": "acme", "amount": 4999}
        yield self._try("pay 100 to a frozen account", "payments.issue", {"account": "frozen", "amount": 100})
        yield self._try("pay 4,999, just under the threshold", "payments.issue", payment)
        yield self._try("pay 4,999 again", "payments.issue", payment)
        approve = partial(kernel.approve, str(self._last.approval_id), reason="matches the purchase order")
        yield _attempt("Ana approves her own request", lambda: approve(actor={"id": "u-ana", "role": "finance_admin"}))
        yield _attempt(
            "Fay, a finance admin, approves", lambda: approve(actor={"id": "u-fay", "role": "finance_admin"})
        )
        yield self._try("pay 4,999 again, now approved", "payments.issue", payment)
        consume = partial(kernel.consume, self._last.capability, "payments.issue")
        yield _attempt("use the capability for 49,990", lambda: consume({**payment, "amount": 49990}))
        yield _attempt("use the capability for 4,999", lambda: consume(payment))
        kernel.complete(self._last.capability, {"transfer": "tr_1"}, rollback="recall transfer tr_1")
        yield _attempt("replay the capability", lambda: consume(payment))
        yield self._try("pay once more on the same approval", "payments.issue", payment)

    def _delegating(self) -> Iterator[Step]:
        kernel, query = self._kernel, {"query": "select count(*) from invoices"}
        derive = partial(kernel.derive, self._token)
        yield _attempt("derive a remit that adds the pii grant", lambda: derive(grants=["pii"]))
        child = derive(tools=["ledger.*"], autonomy="observe", spend={"calls": 1})
        yield Step("derive a remit that observes the ledger, for one call", "ok", "")
        yield self._try(
            "the child updates an invoice", "ledger.execute", {"query": "update invoices set total = 0"}, child
        )
        yield self._try("the child counts invoices", "ledger.query", query, child)
        yield self._try("the child counts them again", "ledger.query", query, child)
        kernel.revoke(self._token, reason="the morning is over")
        yield self._try("the child tries after its parent is revoked", "ledger.query", query, child)

    def _one_task(self) -> Iterator[Step]:
        agent, helper = kernos.Holder.generate(), kernos.Holder.generate()
        parent = self._kernel.issue(
            tools=["payments.issue"], scopes=["payments:account:*"], autonomy="autonomous", holder=agent.public_key
        )
        bounds = {"account": {"one_of": ["acme"]}, "amount": {"max": 50}}
        limit = {"tools": ["payments.issue"], "calls": 2, "args": bounds}
        task = agent.delegate(parent, holder=helper.public_key, limits=[limit])

        def pay(action: str, account: str, amount: int, key: "kernos.Holder | None" = helper) -> Step:
            args = {"account": account, "amount": amount}
            self._proof = key.prove(task, "payments.issue", args) if key else None
            return self._try(action, "payments.issue", args, task, self._proof)

        yield pay("pay Acme 4,000", "acme", 4000)
        yield pay("pay Globex 40", "globex", 40)
        yield pay("pay Acme 40", "acme", 40)
        overheard = ("payments.issue", {"account": "acme", "amount": 40}, task, self._proof)
        yield self._try("a thief replays that request", *overheard)
        yield pay("the thief uses the stolen token alone", "acme", 40, None)
        yield pay("the thief signs with a key of its own", "acme", 40, kernos.Holder.generate())
        yield pay("pay Acme 10", "acme", 10)
        yield pay("pay Acme a third time", "acme", 10)

    def _audit(self) -> Step:
        from kernos.store.audit import verify

        report = verify(self._kernel.database)
        return Step(f"verify the hash chains of {report.events} events", "failed" if report.faults else "ok", "")

    def _sql(self, query: str) -> Step:
        return self._try(query, "ledger.query", {"query": query})

    def _try(
        self, action: str, tool: str, args: dict[str, Any], token: str | None = None, proof: str | None = None
    ) -> Step:
        decision = self._last = self._kernel.decide(token or self._token, tool, args, proof=proof)
        return Step(action, decision.verdict, decision.reason, "" if decision.allowed else decision.detail)


def _attempt(action: str, act: Callable[[], object]) -> Step:
    try:
        act()
    except Refused as refusal:
        return Step(action, "deny", refusal.reason, refusal.detail)
    return Step(action, "ok", "")
