from email.utils import getaddresses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernos import Refused
from kernos.tools.mail.deriver import EmailDeriver, recipients

DERIVER = EmailDeriver(arg=["to", "cc", "bcc"])
BOB, ANA = "bob@corp.example", "ana@corp.example"


def addresses(**args):
    return [scope.removeprefix("mail:address:") for scope in DERIVER.derive(args, True, None).write_scopes]


def refusal(**args):
    with pytest.raises(Refused) as caught:
        addresses(**args)
    return caught.value.reason


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *(
            (text, [BOB])
            for text in (
                " Bob@CORP.Example ",
                f"<{BOB}>",
                f"Bob Q. Doe <{BOB}>,",
                f'"Doe, Bob" <{BOB}>',
                f'"{BOB}" <{BOB}>',
                f"\"'{BOB}'\" <{BOB}>",
                f'"Bob @ Corp" <{BOB}>',
                f"{BOB} (Bob)",
                f"Bob (Sales) <{BOB}>",
                f"山田\u3000太郎 <{BOB}>",
                f"=?utf-8?q?J=C3=BCrgen?= <{BOB}>",
                f"undisclosed-recipients:;, {BOB}",
            )
        ),
        (f"{BOB},{ANA}, {BOB}", [BOB, ANA]),
        (f"Team: Bob <{BOB}>, {ANA};", [BOB, ANA]),
        ("O'Neil <o'neil+news@corp.example>", ["o'neil+news@corp.example"]),
        ("Bob <bob@BÜCHER.example>", ["bob@xn--bcher-kva.example"]),
        ("bob@xn--fa-hia.example", ["bob@xn--fa-hia.example"]),
    ],
)
def test_each_recipient_has_one_spelling(text, expected):
    assert addresses(to=text) == expected


@pytest.mark.parametrize(
    "text",
    [
        *(f"{BOB}{end}Bcc: eve@x.example" for end in ("\r\n", "\n", "\r", "\x85", "\u2028", "\0")),
        *(f"{BOB}{between}eve@x.example" for between in (" ", "; ", "\t", "\uff0c", "@", ")", "(", "<", ":")),
        f'"{BOB}"@x.example',
        '"bob"@corp.example',
        '"bob doe"@corp.example',
        f"{BOB} <eve@x.example>",
        f'"eve@x.example" <{BOB}>',
        f'"eve\uff20x.example" <{BOB}>',
        f'"<root>" <{BOB}>',
        f"{BOB} (eve@x.example)",
        f"{BOB}(x).evil",
        f"{BOB} .evil",
        f'"a\\" <{BOB}>',
        f"<@x.example:{BOB}>",
        f"Doe, Bob <{BOB}>",
        f"Bob <{BOB}",
        f"=?utf-8?q?eve=40x.example=2C?= <{BOB}>",
        f"=?utf-8?q?a=0D=0Ab?= <{BOB}>",
        f"=?no-such-charset?q?a?= <{BOB}>",
        "=?utf-8?q?eve=40x.example?=@corp.example",
        *(f"{mailbox}@corp.example" for mailbox in ("eve%x.example", "x.example!eve", "*", "-f", "|a", "/a", "é", "")),
        *(f"bob@{domain}" for domain in ("faß.example", "\uff43orp.example", "corp.example.", "[192.0.2.1]", "*", "")),
        "root",
        f"mailto:{BOB}",
        "(" * 2000,
    ],
)
def test_what_a_mail_library_could_read_otherwise_is_underivable(text):
    assert refusal(to=ANA, bcc=[text]) == "scope_underivable"


def test_every_argument_counts_and_any_may_be_left_out():
    assert addresses(to=[BOB], cc=None, bcc=f"{ANA}, eve@x.example") == [BOB, ANA, "eve@x.example"]
    assert addresses(to="", cc=[], bcc=BOB) == [BOB]


@pytest.mark.parametrize("args", [{}, {"to": " ", "cc": []}, {"to": "nobody:;"}, {"to": BOB, "cc": [{"email": ANA}]}])
def test_a_mail_needs_a_recipient_in_texts(args):
    assert refusal(**args) == "args_invalid"


def test_too_much_is_refused_unread():
    assert refusal(to=[BOB] * 10_001) == refusal(to=f"Bob <{BOB}>, " * 1000) == "request_too_large"
    assert refusal(to='"' * 4000) == "request_too_large"


PIECES = [BOB, f"<{BOB}>", "eve@x.example", "<eve@x.example>", "Bob", *' ,;:"()<>@.[]', ", "]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join))
def test_another_parser_finds_no_further_recipient(text):
    try:
        found = recipients(text)
    except ValueError:
        return
    assert {address.lower() for _, address in getaddresses([text]) if address} <= set(found)
