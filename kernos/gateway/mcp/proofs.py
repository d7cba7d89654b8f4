"""A client's own proofs, for a remit whose key the gateway does not have.

A client can sign only what it sends, and one request of its may take several decisions, on anchored arguments. So its
proof is checked and used up once, on the request as it came, before a server is reached. All that the gateway then asks
of its own Kernel for that request is vouched for. No request to a service can claim as much.
"""

from functools import partial

from kernos.api import Request
from kernos.effects.awaiting import soon
from kernos.errors import Refused
from kernos.gateway.mcp.calls import Calls
from kernos.gateway.mcp.catalogue import Catalogue
from kernos.gateway.mcp.exchange import Exchange
from kernos.gateway.mcp.wire import member
from kernos.holder import vouched
from kernos.request import read_request

PROOF = "kernos/proof"


async def accept(calls: Calls, catalogue: Catalogue, request: Exchange) -> None:
    if request.method == "tools/call":
        tool, _ = catalogue.find(name := request.params["name"])
        action, args = tool.id if tool else name, member(request.params, "arguments")
    else:
        action = f"kernos:mcp:{request.method}"
        args = {name: value for name, value in request.params.items() if name != "_meta"}
    if (authenticate := getattr(calls.gate.kernel, "authenticate", None)) is None:
        raise Refused("proof_missing", "this remit has a holder, and a gateway with --url takes no proof from a client")
    token, run = await soon(request.caller.token), calls.run_of(request)
    read_request(Request(token, action, args, run))
    await soon(partial(authenticate, token, action, args, request.meta.get(PROOF), run))
    vouched.set(token)
    session, is_first = request.session, request.session.is_unproven
    request.is_unproven = session.is_unproven = False
    if is_first and "roots" in session.capabilities:
        calls.servers.roots_changed(session)
