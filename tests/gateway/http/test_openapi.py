"""Schemathesis, with requests made from the service's own document."""

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from kernos.gateway.http.app import ENDPOINTS
from kernos.network import direct_session


@pytest.fixture(scope="module")
def schema(service):
    return schemathesis.openapi.from_dict(service.get("/openapi.json").json())


def test_the_document_is_valid_openapi(schema):
    schema.validate()
    assert sum(map(len, schema.raw_schema["paths"].values())) == len(ENDPOINTS)


@pytest.mark.slow
@pytest.mark.parametrize("endpoint", ENDPOINTS, ids=lambda endpoint: endpoint.handler.__name__)
def test_no_request_causes_a_server_error_or_an_undocumented_reply(service, operator, schema, endpoint):
    operation = schema[endpoint.path.replace(":path}", "}")][endpoint.method]
    has_input = endpoint.method == "POST" or "{" in endpoint.path
    modes = list(GenerationMode) if endpoint.method == "POST" else [GenerationMode.POSITIVE]
    remit = service.site.token()

    @settings(max_examples=20 if has_input else 5)
    @given(st.one_of(operation.as_strategy(generation_mode=mode) for mode in modes), st.booleans())
    def holds(case, with_remit):
        # A generated token is never valid, and would have every request refused at once.
        if with_remit and isinstance(case.body, dict) and "remit_token" in case.body:
            case.body["remit_token"] = remit
        headers = {"Authorization": f"Bearer {remit if endpoint.access == 'remit' else operator}"}
        with direct_session() as session:
            response = case.call(base_url=service.url, headers=headers, session=session, timeout=60)
        assert response.status_code < 500
        operation.validate_response(response)

    holds()
