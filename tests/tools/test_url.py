from urllib.parse import urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from kernos import Underivable
from kernos.tools.http.deriver import UrlDeriver

DERIVER = UrlDeriver(arg="url")


def test_the_target_has_one_spelling_and_no_credentials():
    reach = DERIVER.reach("HTTPS://ana:pw@API.example.:443/a/../admin?q=1#top", False)
    assert (reach.scopes, reach.targets) == (("http:host:api.example",), ("https://api.example/admin?q=1",))


@pytest.mark.parametrize(
    "url",
    [
        "https:api.example",
        "https:///api.example",
        "http://0177.0.0.1/",
        "http://2130706433/",
        "http://%61pi.example/",
        "https://faß.example/",
        "https://*.example/",
        "http://./",
        "ws://api.example/",
        "https://api.example:99999/",
    ],
)
def test_a_url_that_clients_read_differently_is_underivable(url):
    with pytest.raises(Underivable):
        DERIVER.reach(url, False)


PIECES = ["a.example", "B.test", "@", ":", "80", "/", "\\", "?", "#", ".", "%40", " ", "\t", "[", "]", "::1", "1", ";"]


@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=7))
def test_other_clients_go_to_the_derived_host_or_nowhere(pieces):
    url = "http://" + "".join(pieces)
    try:
        host = urlsplit(DERIVER.reach(url, False).targets[0]).hostname
    except Underivable:
        return
    for read in (lambda: urlsplit(url.strip()).hostname, lambda: parse_url(url.strip()).host):
        try:
            assert read().strip("[]").removesuffix(".") == host
        except (ValueError, LocationParseError):
            continue
