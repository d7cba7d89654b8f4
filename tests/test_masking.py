import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernos.documents import to_sorted_json
from kernos.masking import looks_harmless, mask_args, mask_comment

SECRET = "hunter2hunter2hunter2"
SECRETS = [
    {"password": SECRET},
    {"headers": {"X-Api-Key": SECRET, "Authorization": [SECRET]}},
    {"headers": [{"name": "Cookie", "value": SECRET}]},
    {"argv": ["mysql", "--password", SECRET]},
    {"command": f"login --api-key {SECRET} now"},
    {"url": f"https://ana:{SECRET}@api.example/"},
    {"url": f"https://api.example/?a=1&access_token={SECRET}&b=2"},
    {"url": f"https://api.example/?key={SECRET}"},
    {"query": f"alter role ana password 'x {SECRET}'"},
    {"body": json.dumps({"client_secret": SECRET})},
    {"note": f"Authorization: Bearer {SECRET}"},
    {"note": f"token={'x' * 760} https://ana:{SECRET}{SECRET}@api.example/ " + "x" * 5000},
    {"password_confirmation": SECRET},
    {"command": f"curl -u ana:{SECRET} https://api.example/"},
    {"command": f"curl -H 'Cookie: theme=dark; sid={SECRET}' https://api.example/"},
    {"note": f"use krt1.{SECRET}.x.y"},
    {"note": f"ghp_{SECRET}"},
    {f"sk-{SECRET}": 1},
    {"note": f"-----BEGIN RSA PRIVATE KEY-----\n{SECRET}"},
    {"note": f"{SECRET}AbCdEfGhIjKlMnOp"},
    {"note": f"password={SECRET} " + "x" * 5000},
]


@pytest.mark.parametrize("args", SECRETS)
def test_what_looks_secret_is_masked(args):
    assert SECRET not in json.dumps(mask_args(args))
    assert not looks_harmless(to_sorted_json(args))


def test_ordinary_arguments_stay_exact():
    args = {"query": "select token, author from t where key = 1", "max_tokens": 5, "to": "ana@example.com", "n": [1, 2]}
    assert mask_args(args) == args


@pytest.mark.parametrize("big", [{"a": "x" * 10**6}, {"a": list(range(10**5))}, {str(n): n for n in range(10**4)}])
def test_what_is_big_is_cut_to_a_digest(big):
    kept = json.dumps(mask_args(big))
    assert len(kept) < 400
    assert "sha256:" in kept


WORDS = [
    "Pass",
    "word",
    "KEY",
    "api_",
    "=",
    ": ",
    " ",
    "--",
    "&",
    "'",
    "://",
    "@",
    "Bearer",
    "sk-",
    "aB3" * 6,
    "é",
    "\n",
]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=8).map("".join)


@given(st.dictionaries(TEXTS, TEXTS | st.lists(TEXTS, max_size=3), max_size=2))
def test_the_quick_look_never_misses_what_masking_would_change(args):
    assert not looks_harmless(to_sorted_json(args)) or mask_args(args) == args


def test_arguments_that_will_be_cut_are_not_searched_first(monkeypatch):
    monkeypatch.setattr("kernos.masking._mask", None)
    assert list(mask_args({f"a{n}": [["a"] * 2] * 700 for n in range(100)})) == ["*"]


DOCUMENT = "https://docs.example/d/1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms/edit"


@pytest.mark.parametrize("comment", [f"see {DOCUMENT}.", "token: confirmed by phone", "Signature: checked, and fine"])
def test_a_comments_links_and_sentences_are_kept(comment):
    assert mask_comment(comment) == comment


@pytest.mark.parametrize(
    "comment",
    [
        "password: SECRET is what he said",
        "token: SECRET",
        "token: SECRET42 by phone",
        "Authorization: Bearer SECRET was sent",
        f"{DOCUMENT}?sig=SECRET",
        "https://me:SECRET@docs.example/",
        "https://docs.example/ghp_SECRET0123456789",
        "SECRET0123456789abcdefghijABCDEFGHIJ",
    ],
)
def test_a_comments_secrets_are_masked_once(comment):
    kept = mask_comment(comment)
    assert "SECRET" not in kept and mask_comment(kept) == kept
