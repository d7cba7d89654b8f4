"""An answer is reused only where asking again would give the same one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.site import CLAIMS

RULES = """package kernos.policies.rules

deny contains {"reason": "no_drafts"} if {
	some target in input.targets
	endswith(target, "draft")
}

deny contains {"reason": "third_call"} if input.usage.calls >= 2
"""
FLOOR = {"credentials": [".env", ".env.*", "vault/keys", "/k/a/Secret*", "/proc/*/"], "exceptions": ["/k/a/secret.ok"]}
FOLDERS = ["/k/a", "/k/vault", "/k/a/.git", "/k/a/.env", "/proc", "/usr/src", "/usr/x", "/k"]
NAMES = ["a.csv", "b", "draft", ".env", ".ENV.local", "keys", "\u212aeys", "secret.1", "secret.ok", "hooks", "0", "src"]


@pytest.fixture(scope="module")
def kernels(new_site):
    """One that reuses and one that does not, on a clock that stands still."""
    site = new_site({"rules.rego": RULES}, data={"kernos": {"floor": FLOOR}})
    with site.kernel(lambda: 1e9) as reusing:
        site.configure(reuse_answers=False)
        with site.kernel(lambda: 1e9) as asking:
            yield (
                reusing,
                asking,
                [reusing.issue(**CLAIMS | {"scopes": ["fs:*"]}, policy_set=p) for p in ([], ["rules"])],
            )


@settings(max_examples=40)
@given(st.sampled_from(FOLDERS), st.permutations(NAMES), st.sampled_from(["fs.read", "fs.write"]), st.integers(0, 1))
def test_files_in_one_folder_get_the_answers_that_they_would_get_alone(kernels, folder, names, tool, remit):
    *both, tokens = kernels
    for name in names:
        one, other = (kernel.decide(tokens[remit], tool, {"path": f"{folder}/{name}"}, dry_run=True) for kernel in both)
        assert (one.reason, one.detail) == (other.reason, other.detail)


def test_only_a_change_in_what_the_rules_read_is_put_to_them(kernels, monkeypatch):
    kernel, asked = kernels[0], []
    ask = kernel.policy.engine.ask
    monkeypatch.setattr(kernel.policy.engine, "ask", lambda *question: asked.append(question) or ask(*question))
    for policy_set, reasons, questions in (([], {"within_remit"}, 1), (["rules"], {"within_remit", "third_call"}, 3)):
        token = kernel.issue(**CLAIMS, policy_set=policy_set)
        calls = [{"url": "https://api.example/", "unread": "x" * n} for n in range(5)]
        assert {kernel.decide(token, "http.get", args).reason for args in calls} == reasons
        assert (len(asked), b"unread" in asked[0][1]) == (questions, False)
        asked.clear()
