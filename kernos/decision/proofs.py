"""Whether a request comes from its remit's holder. A call's proof is used up in the commit of its decision."""

from collections.abc import Callable

from kernos.api import Request
from kernos.errors import Refused
from kernos.holder import holding, vouched
from kernos.remit import proof as proving
from kernos.remit.proof import Proof
from kernos.remit.token import Remit
from kernos.store import ledger, proofs
from kernos.store.database import Change, Database, Moved


def presented(remit: Remit, request: Request, args_digest: str, clock: Callable[[], float]) -> Proof | None:
    """The request's proof, else one by the holder that is acting in this process. None if the remit needs none."""
    if remit.holder is None or vouched.get() == request.remit_token:
        return None
    what, proof = (request.remit_token, request.tool, args_digest, request.run_id), request.proof
    if proof is None and (holder := holding.get()):
        proof = holder.prove_digest(*what)
    return proving.check(proof, remit.holder, *what, clock())


def spend(database: Database, remit: Remit, request: Request, args_digest: str, clock: Callable[[], float]) -> None:
    """Use up the proof of something that is no call, or record and raise the refusal."""
    try:
        proofs.use(change := Change(remit.rids[0], durable=False), presented(remit, request, args_digest, clock))
        database.commit(change)
    except (Moved, Refused) as error:
        refusal = error if isinstance(error, Refused) else proofs.replayed()
        body = {"rid": remit.rids[-1], "action": request.tool, "detail": refusal.detail}
        ledger.record(database, ledger.UNVERIFIED_RUN, "proof.refused", body, refusal.reason)
        raise refusal from None
