"""Every reason code: those that Rego's METADATA declares, and those that only Python gives."""

from collections.abc import Iterable
from typing import NamedTuple

from kernos.policy.check.syntax import Module, line_of


class Reason(NamedTuple):
    code: str
    verdict: str
    title: str
    description: str
    file: str | None = None
    line: int | None = None


_FROM_PYTHON = {
    "request_invalid": ("The request cannot be read", "It is not JSON of the right shape. The detail names the field."),
    "request_too_large": ("The request is past a limit", "The detail names the limit of size, nesting or count."),
    "token_malformed": ("The token is not a remit", "It is not krt1, or has an unknown, repeated or ill-typed claim."),
    "signature_invalid": ("No trusted key signed the token", "Add the issuer's key to `keys`, or issue it again."),
    "proof_missing": ("The remit has a holder, and the request no proof", "Act with `holder=`, or send `proof`."),
    "proof_invalid": ("The proof does not hold", "It is by another key, for another request, or over a minute old."),
    "proof_used": ("The proof was used before", "Each is good once. Make a new one for each request, and each retry."),
    "claim_not_enforced": ("The bundle's core rules do not know one of the remit's claims", "Build the bundle again."),
    "remit_not_renewable": (
        "The holder may not renew the remit",
        "It has no `lifetime`, that is over, or the person it acts for has been removed.",
    ),
    "template_not_granted": ("The person may not obtain this remit", "Check the template's name and its `roles`."),
    "not_a_descendant": ("The remit is not this holder's to revoke", "A holder revokes its own remit, or a child's."),
    "service_unavailable": ("The Kernos service did not answer", "Check its URL and certificate, and try again."),
    "policy_unavailable": ("The engine did not answer", "`kernos doctor` says why. Service resumes by itself."),
    "store_unavailable": ("The decision could not be recorded", "Nothing unrecorded is allowed. Check the store."),
    "deadline_exceeded": ("The call could not be decided in time", "Try again, or raise `decision_deadline`."),
    "gateway_busy": ("The service holds too many large requests", "Try again in a moment."),
    "idempotency_conflict": ("The idempotency key belongs to another call", "Use a new key for each distinct call."),
    "capability_invalid": ("The capability is unknown", "It is malformed, from another store, or in the wrong state."),
    "capability_expired": ("The capability was not used in time", "Decide the call again."),
    "capability_used": ("The capability was used before", "Each is good for one call."),
    "capability_mismatch": (
        "The capability is for another call",
        "The tool, the arguments or what they reach has changed, or the allow was voided. Decide the call again.",
    ),
    "approval_not_found": ("No request for approval has this id", "`kernos approvals list` shows those that are open."),
    "decision_not_found": ("No such decision is recorded", "`kernos events` lists what is."),
    "user_exists": ("The person has a credential already", "To replace it, `kernos users remove` it first."),
    "user_not_found": ("Nobody has this id", "`kernos users list` shows who has a credential."),
    "credential_missing": ("The service was shown no credential", "Send a remit or a person's token, or sign in."),
    "credential_invalid": ("The credential does not hold", "It is unknown, expired, removed or of the wrong kind."),
    "operator_required": ("The person is no operator", "Only operators may use this part of the service."),
    "identity_unavailable": ("The identity provider's keys cannot be fetched", "Try again later."),
    "not_an_issuer": ("This gateway holds no signing key", "Ask the issuer, or name it as `service.issuer`."),
    "issuer_unavailable": ("The issuer did not answer, or no key is trusted at present", "The service's log says why."),
    "host_unknown": ("The service does not answer to this host name", "Add it to `service.hosts`."),
    "cross_site": ("The request comes from another site's page, or another session's form", "Load the page again."),
    "not_found": ("The service has nothing at this address", "Check the path, and any id in it."),
    "method_not_allowed": ("The address does not take this HTTP method", "Check the method."),
    "internal_error": ("The service failed", "Its log says where."),
}
PYTHON_REASONS = {code: Reason(code, "deny", *wording) for code, wording in _FROM_PYTHON.items()}


def declared_reasons(modules: Iterable[Module]) -> dict[str, Reason]:
    """From each rule of Kernos's own whose METADATA has `custom.reason`."""
    return {
        custom["reason"]: Reason(
            custom["reason"],
            custom["verdict"],
            note["title"],
            " ".join(note["description"].split()),
            module.source.origin,
            line_of(rule),
        )
        for module in modules
        if module.source.builtin
        for rule in module.rules
        for note in rule["annotations"]
        if "reason" in (custom := note.get("custom", {}))
    }
