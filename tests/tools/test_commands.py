"""What `input.call.commands` lists. Real bash is the judge of quoting, and of what runs."""

import os
import random
import shutil
import subprocess

import pytest

from kernos.errors import Refused
from kernos.tools.shell.commands import of_argv, of_text

ANY = "$@"
# Each text, and what is listed after its first command.
STARTED = {
    "a | b && c || d; e & f": ["b", "c", "d", "e", "f"],
    "a; for x in 1 $(b); do c; done; while d; do e; done": ["b", "c", "d", "e"],
    "a; if ! b; then c; else d; fi; case $(e) in x | y) f ;; esac": ["b", "c", "d", "e", "f"],
    "a; f() { b; }; (c); [[ $(d) ]]; (( $(e) ))": ["b", "c", "d", "e"],
    'a "$(b)" <(c) ${x:-`d`} ${x#$(e)} $((1 + $(f)))': ["b", "c", "d", "e", "f"],
    "a `b \\`c\\``": ["b `c`", "c"],
    "a\n\\b c\\\nd >x e": ["b cd e"],
    "a <<-E\n\t$(b) `c`\n\tE\nd": ["b", "c", "d"],
    "a <<'E'\n$(b)\nE": [],
    "a 'b; c' # ; d": [],
    "bash -eo pipefail -lc 'a; sh -c \"b c\"' name": ["a", "sh -c b c", "b c"],
    "eval a 'b;' c": ["a b", "c"],
    "bash <<E\na b\nE": ["a b"],
    "sudo -u me sh <<< 'a b'": ["sh", "a b"],
    "bash build.sh": [],
    "trap 'a b' EXIT": ["a b"],
    'env -i -u A B=1 C="$x" a b': ["a b"],
    "timeout -k 1 --signal TERM 5 nohup a": ["nohup a", "a"],
    "time -p command nice -n5 a": ["command nice -n5 a", "nice -n5 a", "a"],
    "command -v a": [],
    "xargs -0 -n 1 a b": ["a b {}"],
    "xargs -I% a x/%": ["a x/{}"],
    'find "$d" -name x -exec a {} \\; -execdir b {} +': ["a {}", "b {}"],
    "ssh -p 22 host a 'b; c'": ["a b", "c"],
    "a <<'E' 2>&1 | b -5\n$(c) it's\nE": ["b -5"],
    "a <<E >f; b\n$(c)\nE\nd": ["b", "c", "d"],
    "a <<'E' &\nb\nE\nc": ["c"],
    "a <<E <<-F; b\nc\nE\n\t$(d)\n\tF": ["b", "d"],
    "a $((10#$x + $(b)))": ["b"],
    "time for x in 1; do a; done; time -p { b; }": ["a", "time -p", "b"],
    "[ \\( -f a \\) ] && b": ["b"],
    "a; b 2\\\n>&1": ["b"],
    "x=1 >f; a": ["a"],
    "uv run --frozen --with b -p 3.12 a -f": ["a -f"],
    "uv --novel run --novel a b": ["a b", "b"],
    "uv tool run a": ["a"],
    "uv pip install $x": [],
    "uv run $x": [ANY],
    "poetry -C d run a": ["a"],
    "conda run -n e a": ["a"],
    "npx -y a b": ["a b"],
    "npx -c 'a; b'": ["a", "b"],
    "npm exec -- a": ["a"],
    "npm run a": [],
    "pnpm -c exec 'a | b'": ["a", "b"],
    "bundle exec 'a b'": ["a b"],
    "direnv exec . a": ["a"],
    "runuser -u me -- a": ["a"],
    "git -C d submodule -q foreach --recursive a -f": ["a -f"],
    "git submodule foreach 'a; b' c": ["a", "b c"],
    "git submodule update --init": [],
    "git rebase -x 'a b' --exec=c main": ["a b", "c"],
    "git bisect run a": ["a"],
    "ssh -V": [],
    "ssh -T git@github.com": [],
    "ssh -N -L 1:h:2 h": [],
    "ssh h </dev/null": [],
    "ssh -T h": [ANY],
    "ssh -o HostName=h git@github.com": [ANY],
    "ssh -N -o ProxyCommand='a b' h": ["a b"],
    'timeout "$t" a -x': ["a -x"],
    'timeout "$t" 5 a': [ANY],
    'timeout "$t" kill 5 a': [ANY],
    "env A=$PWD a": ["A=$PWD a"],
    "find b c -exec a {} \\; -exec d {} +": ["a b{}", "a c{}", "d b{} c{}"],
    "a; b ~/c": ["b ~/c"],
    "HOME=-f; b ~/c": ["b $HOME/c"],
    'read "$x"; b ~': ["b $HOME"],
    "a | sh": ["sh", ANY],
    "a | sh {fd}<<< b": ["sh", ANY],
    'bash -c "a $x"': [ANY],
    "bash -c 'a \"'": [ANY],
    "sh -c '((a))'": [ANY],
    "bash <<E\na $x\nE": [ANY],
    "source <(a)": [ANY, "a"],
    "git -c alias.p='push -f' p": [ANY],
    "eval $x": [ANY],
    "env -S 'a b'": [ANY],
    "sudo -u $x a": [ANY],
    "timeout $x a": [ANY],
    "find . $x": [ANY],
    "find . -exec sh -c 'a {}' \\;": ["sh -c a {}", ANY],
    "a ${x@P}": [ANY],
    "let 'x[$(a)]'": [ANY],
}


@pytest.mark.parametrize("text", STARTED)
def test_every_command_that_could_run_is_listed(text):
    assert [" ".join(command.argv) for command in of_text(text)[1:]] == STARTED[text]


@pytest.mark.parametrize(
    ("word", "unknown", "splits"),
    [
        *((word, True, True) for word in ("$x", "`b`", "*.py", "a?", "[ab]", "{a,b}", "{1..3}", '"$@"', '"${x[@]}"')),
        *((word, True, False) for word in ('"$x"', '"a$(b)"', "~/a", "<(b)", r"$'\xff'", r"$'\u00e9'")),
        *((word, False, False) for word in ("'$x'", r"\*", '"{a,b}"', "{}", "[", "HEAD~1", "@{u}", "a$", "é")),
    ],
)
def test_a_word_that_the_text_does_not_fix_is_marked(word, unknown, splits):
    command = of_text(f"a {word}")[0]
    assert (command.unknown, command.splits) == ((1,) * unknown, (1,) * splits)


def test_redirections_reach_the_commands_that_they_are_for():
    listed = of_text('a <in && { X=1 env b 2>&1; } >>"$log"; >out')
    found = [[(r.descriptor + r.operator, r.target, r.unknown, r.writes) for r in c.redirections] for c in listed]
    grouped = [(">>", "$log", True, True), ("2>&", "1", False, False)]
    assert found == [[("<", "in", False, False)], grouped, grouped, [(">", "out", False, True)]]
    assert [command.variables for command in listed] == [(), ("X",), ("X",), ()]


@pytest.mark.parametrize(
    "text",
    ["a 'b", "a $(b", "if a; then", "a <<E\nb", "a; }", "[[' '$(a) ]]", "[[ a == [ ]]; b; c ]", "$(a <<E\nE\nb; c)"],
)
def test_a_text_that_does_not_parse_is_refused(text):
    with pytest.raises(Refused, match=r"line \d of the shell text") as refusal:
        of_text(text)
    assert refusal.value.reason == "scope_underivable"


@pytest.mark.parametrize(
    "text",
    ["a" * 100_001, "a;" * 2001, "a|" * 40_000 + "(", "eval " * 20, "a $(" * 900 + "a" + ")" * 900, "a=(" * 30_000],
    ids=lambda text: text[:6],
)
def test_a_text_past_a_limit_is_refused_and_in_a_list_could_be_anything(text):
    with pytest.raises(Refused) as refusal:
        of_text(text)
    assert refusal.value.reason == "request_too_large"
    assert [command.splits for command in of_argv(["bash", "-c", text], None)] == [(), (0,)]


@pytest.mark.parametrize(
    ("written", "target"),
    [("/a//b", "/a/b"), ("//a/./c/../b", "/a/b"), ("./a", "a"), ("../a", "../a"), ('"/a//$x/../b"', "/a/$x/../b")],
)
def test_the_path_of_a_redirection_is_normalised(written, target):
    assert of_text(f"a > {written}")[0].redirections[0].target == target


@pytest.mark.parametrize("text", ["a $(b <<E 2>&1 | c\nE)\nd\nE\n)", "a | time { b\nc; }"])
def test_what_bash_reads_otherwise_than_it_looks_is_refused(text):
    with pytest.raises(Refused):
        of_text(text)


def test_a_long_table_in_a_here_document_is_no_pipeline():
    table = "| a | b | c |\n" * 1000
    (command,) = of_text(f"cat <<E\n{table}E")
    assert command.redirections[0].target == table


def test_an_argument_list_is_taken_as_it_is_and_its_input_is_followed():
    assert [(c.argv, c.unknown) for c in of_argv(["a", "$x", "*"], None)] == [(("a", "$x", "*"), ())]
    assert [c.argv for c in of_argv(["env", "sh"], "a 'é'")] == [("env", "sh"), ("sh",), ("a", "é")]


def run_by_bash(text, folder):
    """No program is on the path, so bash hands each command to a function that writes it down."""
    log = folder / "log"
    log.write_bytes(b"")
    handler = "command_not_found_handle() { local IFS=$'\\2'; printf \"%s\\1\" \"${*//$'\\n'/$'\\3'}\" >>\"$LOG\"; }"
    subprocess.run(
        [shutil.which("bash"), "--norc", "-c", f'{handler}; eval "$1"; wait', "bash", text],
        env={"PATH": os.devnull, "LOG": str(log), "HOME": str(folder)},
        cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=False,
    )  # fmt: skip
    return [tuple(line.replace("\3", "\n").split("\2")) for line in log.read_bytes().decode().split("\1")[:-1]]


def random_word(rng):
    def some(*pieces):
        return "".join(rng.choices(pieces, k=rng.randrange(4)))

    odd = " \t\n\r;&|<>()#*?[]{},~=!é"
    parts = [
        lambda: "a" + some(*"b-=/.:%+@#é"),
        lambda: "\\" + rng.choice(odd + "a'\"$`\\"),
        lambda: "'" + some(*odd, *'"$`\\') + "'",
        lambda: '"' + some(*odd, "'", "\\\\", '\\"', "\\$", "\\`", "\\a", "\\\n", "$ ") + '"',
        lambda: "$'" + some(*odd, '"', "\\n", "\\'", "\\\\", "\\x41", "\\101", "\\e", "\\q", "\\xc3\\xa9") + "'",
    ]
    return "".join(rng.choice(parts)() for _ in range(rng.randint(1, 4)))


def test_quotes_are_removed_as_bash_removes_them(tmp_path):
    rng, read = random.Random(12), {}
    for _ in range(400):
        text = f"p {random_word(rng)} {random_word(rng)} z"
        try:
            (read[text],) = of_text(text)
        except Refused:
            continue
    assert len(read) > 380
    assert not any(command.unknown for command in read.values())
    assert run_by_bash("\n".join(read), tmp_path) == [command.argv for command in read.values()]


FORMS = [
    *("@; @", "@\n@", "@ && @", "@ | @", "( @ )", "{ @; } >f", "if @; then @; fi", "for x in 1; do @; done", "! @"),
    *("p $(@)", 'p "$(@)"', "p `@`", "p ${x:-$(@)}", "x=$(@)", "p <<E\n$(@)\nE\n@", "p <<'E'\n@\nE\n@", "p # @\n@"),
    *("p <<'E' 2>&1 | @\n@\nE\n@", "p <<E; @\n$(@)\nE\n@", "p <<E <<F &\n@\nE\n@\nF\n@", "time { @; }", "x=1 >f; @"),
    *("case a in a) @;; esac", "[[ $(@) ]]", "eval '@'", "p >f a", "p 'a b'", "p $((1 + 1))"),
]
NOISE = [*"\\'\"`#(){}[]$; \n\r", "\\\n", "\\ ", "<<E", "\nE\n"]


def random_script(rng, depth=2):
    if not depth:
        return f"q{rng.randrange(1000)} a"
    first, *rest = rng.choice(FORMS).split("@")
    return first + "".join(random_script(rng, rng.randrange(depth)) + part for part in rest)


def check_damaged_scripts(seed, rounds, folder):
    rng, compared = random.Random(seed), 0
    for _ in range(rounds):
        text = random_script(rng, 3)
        for _ in range(rng.randrange(3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(NOISE) + text[at:]
        try:
            listed = of_text(text)
        except Refused:
            continue
        if not any(0 in command.unknown for command in listed):
            compared += 1
            for ran in run_by_bash(text, folder):
                assert any(c.argv == ran or (c.unknown and c.argv[0] == ran[0]) for c in listed), (text, ran)
    return compared


def test_bash_runs_nothing_that_is_not_listed(tmp_path):
    assert check_damaged_scripts(12, 300, tmp_path) > 100
