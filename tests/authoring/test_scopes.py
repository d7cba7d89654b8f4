"""`explain` and `remit suggest` give patterns for mail and URL paths that can be issued, and that work."""

import pytest

from tests.tools.test_patterns import CLASSES, CORP, TOOLS

MAIL = ("mail.send", {"to": "Bob <Bob@corp.example>", "cc": ["tips@news.example"]})
PAGE = ("web.path", {"url": "https://API.example/caf%c3%a9/a,b:c:d;e/*?q=1"})


@pytest.fixture(scope="module")
def site(new_site):
    return new_site(tools=TOOLS, data_classes=CLASSES)


def test_a_suggested_remit_covers_the_recipients_and_paths_of_the_run(site, kernel, kernos):
    token = site.token(tools=["*"], scopes=["*"], grants=list(CLASSES))
    assert all(kernel.decide(token, *call, run_id="wide").allowed for call in (MAIL, PAGE))
    claims = kernos(site, "remit", "suggest", "--run", "wide", "--json").json["claims"]
    assert claims["grants"] == ["press"]
    narrow = kernel.issue(**claims)
    assert all(kernel.decide(narrow, *call).allowed for call in (MAIL, PAGE))
    assert not kernel.decide(narrow, "web.path", {"url": PAGE[1]["url"].replace("*", "other")}).allowed


def test_explain_names_only_the_recipient_outside_the_domain(site, kernel, kernos):
    refused = kernel.decide(site.token(tools=["*"], scopes=[CORP]), *MAIL)
    assert "add mail:address:tips@news.example to scopes" in kernos(site, "explain", refused.decision_id).stdout
