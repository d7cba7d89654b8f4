"""Announcing requests for approval, signed as the Standard Webhooks specification says."""

import hmac
import logging
from base64 import b64decode, b64encode
from contextlib import suppress
from time import sleep, time

from kernos.api import ApprovalRequest
from kernos.background import Background
from kernos.config import Webhook
from kernos.documents import to_json
from kernos.errors import ConfigError
from kernos.masking import mask_args, mask_text
from kernos.network import direct_session

_PAUSES, _TIMEOUT = (0, 1, 5), 5
log = logging.getLogger("kernos")


class Announcer:
    """Best effort: a request is durable and listed whether or not its announcement arrives."""

    def __init__(self, settings: Webhook) -> None:
        self._url, secret = settings.url, settings.secret.get_secret_value()
        try:
            self._key = b64decode(secret[6:], validate=True) if secret.startswith("whsec_") else secret.encode()
        except ValueError:
            raise ConfigError("approvals.webhook.secret: what follows whsec_ must be base64") from None
        self._background = Background("kernos-webhook", self._deliver, 1000)

    def announce(self, request: ApprovalRequest) -> None:
        data = {
            "approval_id": request.id,
            "run": request.run,
            "tool": request.tool,
            "args": mask_args(request.args),
            "scopes": [mask_text(scope) for scope in request.scopes],
            "requested_by": request.requested_by,
            "needs": [{"reason": need.reason, "approver": need.approver} for need in request.needs if not need.given],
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
            signature = b64encode(hmac.digest(self._key, f"{id}.{stamp}.".encode() + body, "sha256")).decode()
            headers = {"webhook-id": id, "webhook-timestamp": stamp, "webhook-signature": f"v1,{signature}"}
            with suppress(requests.RequestException), direct_session() as session:
                session.headers.update(headers | {"content-type": "application/json"})
                if (
                    session.post(self._url, body, timeout=_TIMEOUT, allow_redirects=False, stream=True).status_code
                    < 300
                ):
                    return
        log.warning("the webhook did not accept the announcement %s", id)
