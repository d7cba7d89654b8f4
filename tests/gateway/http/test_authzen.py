import pytest

ONE, MANY = "/access/v1/evaluation", "/access/v1/evaluations"


def page(host):
    return {"resource": {"type": "tool", "id": "http.get", "properties": {"url": f"https://{host}/"}}}


@pytest.fixture
def asked(service):
    subject = {"type": "agent", "id": "billing", "properties": {"remit_token": service.site.token()}}
    return {"subject": subject, "action": {"name": "call"}, **page("api.example")}


def test_true_consumes_the_capability(service, operator, asked):
    response = service.post(ONE, asked | {"unknown": 1, "context": {"time": "noon"}}, headers={"x-request-id": "r-1"})
    assert (response.json()["decision"], response.headers["x-request-id"]) == (True, "r-1")
    assert "kcap1" not in response.text
    receipt = service.get(f"/v1/receipts/{response.json()['context']['decision_id']}", operator).json()
    assert receipt["status"] == "interrupted"


def test_a_dry_run_uses_nothing(service, asked):
    asked["subject"] = {"type": "remit", "id": service.site.token(spend={"calls": 1})}
    contexts = [{"dry_run": True}, {"dry_run": True}, {}, {}]
    assert [service.post(ONE, asked | {"context": c}).json()["decision"] for c in contexts] == [True, True, True, False]


def test_an_idempotency_key_gives_no_second_true(service, asked):
    first, second = (service.post(ONE, asked | {"context": {"idempotency_key": "k"}}).json() for _ in range(2))
    assert (first["decision"], second["decision"], second["context"]["reason"]) == (True, False, "capability_used")


def test_a_held_call_is_false_until_approved_and_then_true_once(service, finance, asked):
    request, id = service.hold()
    asked["subject"]["properties"]["remit_token"] = request["remit_token"]
    asked["resource"] = {"type": "tool", "id": request["tool"], "properties": request["args"]}
    held = service.post(ONE, asked).json()
    assert (held["decision"], held["context"]["approval_id"]) == (False, id)
    service.post(f"/v1/approvals/{id}/approve", {"reason": "fine"}, finance)
    assert [service.post(ONE, asked).json()["decision"] for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (page("other.example"), "scope_not_granted"),
        ({"subject": {"type": "user", "id": "alice"}}, "token_malformed"),
        ({"action": {"name": "can_delete"}}, "request_invalid"),
        ({"resource": {"type": "document", "id": "clock.now"}}, "request_invalid"),
        ({"context": {"dry_run": "yes"}}, "request_invalid"),
    ],
)
def test_a_deny_is_a_200_with_its_reason(service, asked, change, reason):
    response = service.post(ONE, asked | change)
    assert (response.status_code, response.json()["decision"], response.json()["context"]["reason"]) == (
        200,
        False,
        reason,
    )


@pytest.mark.parametrize("path", [ONE, MANY])
@pytest.mark.parametrize("part", ["subject", "action", "resource"])
def test_a_missing_part_is_a_400_with_an_error_string(service, asked, path, part):
    del asked[part]
    response = service.post(path, asked, headers={"x-request-id": "r-2"})
    assert (response.status_code, response.headers["x-request-id"]) == (400, "r-2")
    assert isinstance(response.json(), str) and part in response.json()


@pytest.mark.parametrize(
    ("semantic", "decisions"),
    [("execute_all", [True, False, True]), ("deny_on_first_deny", [True, False]), ("permit_on_first_permit", [True])],
)
def test_a_batch_has_defaults_and_stops_as_asked(service, asked, semantic, decisions):
    batch = {"evaluations": [{}, page("other.example"), {}], "options": {"evaluations_semantic": semantic}}
    answer = service.post(MANY, asked | batch).json()
    assert list(answer) == ["evaluations"]
    assert [outcome["decision"] for outcome in answer["evaluations"]] == decisions
    assert service.get("/v1/usage", asked["subject"]["properties"]["remit_token"]).json()["calls"] == sum(decisions)


def test_a_batch_without_evaluations_is_a_single_one(service, asked):
    assert [service.post(MANY, asked | more).json()["decision"] for more in ({}, {"evaluations": []})] == [True, True]


def test_an_evaluation_with_a_faulty_part_fails_alone(service, asked):
    broken, fine = service.post(MANY, asked | {"evaluations": [{"resource": {"type": "tool"}}, {}]}).json()[
        "evaluations"
    ]
    assert (broken["decision"], broken["context"]["error"]["status"], fine["decision"]) == (False, 400, True)


@pytest.mark.parametrize("part", ["subject", "action", "resource"])
def test_an_evaluation_that_lacks_a_part_without_a_default_fails_alone(service, asked, part):
    whole = {part: asked.pop(part)}
    outcomes = service.post(MANY, asked | {"evaluations": [whole, {}, whole]}).json()["evaluations"]
    assert [outcome["decision"] for outcome in outcomes] == [True, False, True]
    assert part in outcomes[1]["context"]["error"]["message"]


@pytest.mark.parametrize("path", [ONE, MANY])
def test_a_body_that_is_said_not_to_be_json_is_a_400(service, asked, path):
    kinds = {"text/plain": 400, "Application/JSON; charset=utf-8": 200, "application/x-www-form-urlencoded": 200}
    assert {kind: service.post(path, asked, headers={"content-type": kind}).status_code for kind in kinds} == kinds


def test_a_batch_cannot_multiply_work_past_the_limits(service, asked):
    assert service.post(MANY, asked | {"evaluations": [{}] * 101}).status_code == 413
    asked["resource"]["properties"]["note"] = "x" * 2**20
    assert service.post(MANY, asked | {"evaluations": [{}] * 9}).status_code == 413


def test_the_well_known_document_names_this_service(service):
    assert service.get("/.well-known/authzen-configuration").json() == {
        "policy_decision_point": service.url,
        "access_evaluation_endpoint": service.url + ONE,
        "access_evaluations_endpoint": service.url + MANY,
    }
