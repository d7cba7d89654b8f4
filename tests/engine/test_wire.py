import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernos.connections import LARGEST_REPLY, Reader
from kernos.engine.wire import read_answer
from kernos.errors import Refused

ALLOW = {"verdict": "allow", "reason": "within_remit", "detail": "fine", "revision": "r"}


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.binary(min_size=1, max_size=50), min_size=1, max_size=4), st.booleans(), st.integers(1, 60))
def test_replies_are_read_whole_however_they_are_cut(bodies, chunked, step):
    reader = Reader()
    for body in bodies:
        framing = (
            b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" if chunked else b"Content-Length: %d\r\n\r\n%b"
        )
        reply = b"HTTP/1.1 200 OK\r\n" + framing % (len(body), body)
        *early, last = [reader.feed(reply[at : at + step]) for at in range(0, len(reply), step)]
        assert not any(early)
        assert last == (200, body)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\na" * 2,
        b"HTTP/1.1 200 OK\r\nContent-Length: 99999999\r\n\r\n" + bytes(LARGEST_REPLY),
    ],
    ids=["closed", "not http", "two replies", "too large"],
)
def test_a_broken_reply_ends_the_connection(data):
    with pytest.raises(ConnectionError):
        Reader().feed(data)


@pytest.mark.parametrize(
    "result",
    [True, None, "allow", [], {}, {"allow": True}, {**ALLOW, "verdict": "ALLOW"}, {**ALLOW, "revision": ""}],
)
def test_an_odd_result_is_no_decision(result):
    with pytest.raises(Refused, match="policy_error"):
        read_answer(200, json.dumps({"result": result}).encode())


@pytest.mark.parametrize("status", [201, 204, 302, 400, 401, 404, 500, 503])
def test_only_status_200_can_allow(status):
    with pytest.raises(Refused):
        read_answer(status, json.dumps({"result": ALLOW}).encode())
