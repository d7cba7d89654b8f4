"""An approver's lists: what waits for them, and what they have answered."""

import re
from math import inf
from urllib.parse import urlencode

from starlette.responses import Response

from kernos.gateway.console.visits import Visit
from kernos.gateway.http.people import require_operator
from kernos.operations import Filter

A_PAGE, COUNTED = 50, 500
SOON = {"1h": 3600, "4h": 4 * 3600, "24h": 86400}


def waiting(visit: Visit) -> Response:
    person, kernel, chosen = visit.session.person, visit.service.kernel, _chosen(visit, "whose", "tool", "due", "q")
    requests, now, everyones = kernel.operations.requests, kernel.clock(), chosen.get("whose") == "all"
    if everyones:
        require_operator(person)
    who, due = None if everyones else person.id, SOON.get(chosen.get("due", ""))
    only, after = Filter(chosen.get("tool", ""), chosen.get("q", ""), due and now + due), _position(visit)

    counted = requests.waiting(who, person.roles, now, only, (0, ""), COUNTED + 1)
    found = requests.waiting(who, person.roles, now, only, after, A_PAGE + 1) if after else counted
    shown = requests.without_args([each.id for each in found[:A_PAGE]], now)
    shown = [request for request in shown if everyones or not visit.inbox.obstacle(request)]
    return visit.show(
        "approvals",
        requests=shown,
        repeating=requests.repeating(shown),
        count=min(len(counted), COUNTED),
        has_more=len(counted) > COUNTED,
        urgent=sum(each.at <= now + SOON["1h"] for each in counted[:COUNTED]),
        tools=sorted({each.tool for each in counted} | {only.tool} - {""}),
        everyones=everyones,
        chosen=chosen,
        soon=SOON,
        first=urlencode(chosen) if after else None,
        later=_later(chosen, *found[A_PAGE - 1][:2]) if len(found) > A_PAGE else None,
    )


def history(visit: Visit) -> Response:
    kernel, chosen, after = visit.service.kernel, _chosen(visit, "q"), _position(visit)
    requests, only = kernel.operations.requests, Filter(words=chosen.get("q", ""))
    found = requests.answered(visit.session.person.id, only, after or (inf, ""), A_PAGE + 1)
    return visit.show(
        "history",
        requests=requests.without_args([each.id for each in found[:A_PAGE]], kernel.clock()),
        chosen=chosen,
        first=urlencode(chosen) if after else None,
        later=_later(chosen, *found[A_PAGE - 1][:2]) if len(found) > A_PAGE else None,
    )


def _chosen(visit: Visit, *names: str) -> dict[str, str]:
    return {name: value for name in names if (value := visit.request.query_params.get(name, "").strip())}


def _later(chosen: dict[str, str], at: float, id: str) -> str:
    return urlencode(chosen | {"after": f"{at!r}-{id}"})


def _position(visit: Visit) -> tuple[float, str] | None:
    found = re.fullmatch(r"([0-9]{1,20}\.[0-9]{1,20})-(apr_[0-9a-f]+)", visit.request.query_params.get("after", ""))
    return (float(found[1]), found[2]) if found else None
