"""Announcing requests for approval, signed as the Standard Webhooks specification says."""

import hmac
import logging
from base64 import b64decode, b64encode
from contextlib import suppress
from time import sleep, time

from kernos.api import ApprovalRequest, Need, approvers
from kernos.background import Background
from kernos.command_masking import mask_request_args
from kernos.config import Webhook
from kernos.documents import to_json
from kernos.errors import ConfigError
from kernos.masking import mask_text
from kernos.network import Proxy, session_to

_PAUSES, _TIMEOUT = (0, 1, 5), 5
log = logging.getLogger("kernos")


class Announcer:
    """Best effort: a request is durable and listed whether or not its announcement arrives."""

    def __init__(self, settings: Webhook, proxy: Proxy | None) -> None:
        self._url, self._keys, self._proxy = settings.url, _keys(settings.secret.get_secret_value()), proxy
        self._background = Background("kernos-webhook", self._deliver, 1000)

    def announce(self, request: ApprovalRequest) -> None:
        data = {
            "approval_id": request.id,
            "run": request.run,
            "tool": request.tool,
            "args": mask_request_args(request),
            "scopes": [mask_text(scope) for scope in request.scopes],
            "requested_by": request.requested_by,
            "facts": request.facts,
            "needs": [_described(need) for need in request.needs if not need.given],
            "expires_at": request.expires_at,
        }
        message = (
            f"{request.id}_{int(request.opened_at * 1000)}",
            to_json({"type": "approval.requested", "data": data}),
        )
        if not self._background.submit(message):
            log.warning("the webhook is too far behind to announce %s", request.id)

    def close(self) -> None:
        self._background.finish(_TIMEOUT)

    def _deliver(self, message: tuple[str, bytes]) -> None:
        import requests

        id, body = message
        for pause in _PAUSES:
            sleep(pause)
            stamp = str(int(time()))
            macs = [hmac.digest(key, f"{id}.{stamp}.".encode() + body, "sha256") for key in self._keys]
            signatures = " ".join(f"v1,{b64encode(mac).decode()}" for mac in macs)
            headers = {"webhook-id": id, "webhook-timestamp": stamp, "webhook-signature": signatures}
            with suppress(requests.RequestException), session_to(self._url, self._proxy) as session:
                session.headers.update(headers | {"content-type": "application/json"})
                if (
                    session.post(self._url, body, timeout=_TIMEOUT, allow_redirects=False, stream=True).status_code
                    < 300
                ):
                    return
        log.warning("the webhook did not accept the announcement %s", id)


def _described(need: Need) -> dict[str, object]:
    who = {"approver": need.approver, "count": need.count, "who": approvers(need.approver, need.count)}
    return {"reason": need.reason, **who, "given_by": need.given_by}


def _keys(secret: str) -> list[bytes]:
    """The standard's libraries take any secret for base64, and a receiver of one's own may take it as text.

    Where both are possible, both sign. The standard has receivers accept any one of several signatures.
    """
    encoded = secret.removeprefix("whsec_").strip().rstrip("=")
    try:
        decoded = b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        decoded = b""
    if secret.startswith("whsec_"):
        if not decoded:
            raise ConfigError("approvals.webhook.secret: what follows whsec_ must be base64")
        return [decoded]
    if not decoded:
        return [secret.encode()]
    log.warning(
        "approvals.webhook.secret reads as text and as base64, so announcements carry a signature for each; "
        "for one signature, write whsec_ and then the base64 of the receiver's key"
    )
    return [secret.encode(), decoded]
