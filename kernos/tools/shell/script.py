"""The simple commands of one shell text.

tree-sitter says where commands start, and what is a keyword. It misreads some words, redirections and here-documents,
so those are read from the text itself. Every character must be accounted for by one or the other, or the text is
`Unreadable`: nothing is passed over.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from kernos.tools.shell.grammar import DELIMITER, TIMED, TIMED_START, Allowance, eased, unquoted
from kernos.tools.shell.words import ANYTHING, Unreadable, Word, Words

if TYPE_CHECKING:
    from tree_sitter import Node

_BLANK = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*)?")
_OPERATOR = re.compile(r"((?:\d(?:\\\n)*+)*+|\{\w+\})(<<<|<<-|<<|<>|<&|>&|>>|>\||[<>](?!\())|()(&>>?)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(?:\+?=|(?=\[[^\n=]*\]\+?=))", re.ASCII)
_LINE, _CONTINUED_LINE = re.compile(r"([^\n]*)\n?"), re.compile(r"((?:[^\\\n]|\\.?)*+)\n?", re.DOTALL)
_SUBSCRIPT = re.compile(r"\w\[[^\]]{0,200}(?:\$\(|`)")
_KEYWORDS = {*"if then elif else fi for select in while until do done case esac function { } ! [[ ]]".split()}  # noqa: SIM905
_PUNCTUATION = {";", "&", "&&", "||", "|", "|&", "(", ")", ";;", ";&", ";;&"}
_HEADED = ("for_statement", "case_statement", "case_item", "function_definition")
_COMPOUND = {
    *_HEADED,
    *("program", "list", "pipeline", "subshell", "compound_statement", "redirected_statement", "negated_command"),
    *("if_statement", "elif_clause", "else_clause", "while_statement", "c_style_for_statement", "do_group"),
}
_OPENING = {"for", "while", "until", "if", "{", "(", "!"}
_BLOCKS = {"subshell", "if_statement", "elif_clause", "else_clause", "do_group", "case_item", "function_definition"}
_EVALUATE_NAMES = {"let", "declare", "typeset", "local", "export", "readonly", "read", "unset", "test", "[", "printf"}


@dataclass
class Redirect:
    descriptor: str
    operator: str
    target: Word


class Block(NamedTuple):
    """A part of the text that may not run, or that runs in a shell of its own."""

    id: int
    is_subshell: bool


@dataclass
class Simple:
    words: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    outer: list[Redirect] = field(default_factory=list)
    """Those of the loops and groups around it."""
    values: list[tuple[str, Word]] = field(default_factory=list)
    """What it assigns. An array or a `for` gives one name several."""
    blocks: tuple[Block, ...] = ()
    """Those that it stands in, outermost first."""
    after: str = ""
    """The operator in front of it, or of the loop or group that it starts."""


def simple_commands(text: str, allowance: Allowance) -> list[Simple]:
    return [each for each in steps(text, allowance) if each.words or each.redirects or each.variables]


def steps(text: str, allowance: Allowance) -> list[Simple]:
    """The simple commands, and the heading of each `for` as one that has only `values`."""
    found: list[Simple] = []
    try:
        _Script(text, allowance, found, is_eased=False).whole()
    except Unreadable:
        found = []
        _Script(text, allowance, found, is_eased=True).whole()
    return found


class _Script:
    def __init__(self, text: str, allowance: Allowance, found: list[Simple], is_eased: bool) -> None:
        self._text, self._allowance, self._found, self._is_eased = text, allowance, found, is_eased
        self._words = Words(text, self._substitution, self._inner)
        self._documents: list[tuple[Redirect, str]] = []
        """Here-documents that start at the next line, each with its delimiter as written."""
        self._root: Node | None = None
        self._loop = Simple()
        self._last_token = self._after = ""
        self._blocks: tuple[Block, ...] = ()
        self._last_document = self._document_before_semicolon = -1

    def _parse(self) -> "Node":
        return self._allowance.parse(eased(self._text) if self._is_eased else self._text)

    def whole(self) -> None:
        self._root = self._parse()
        if (node := self._root).has_error:
            while broken := next((child for child in node.children if child.has_error), None):
                node = broken
            raise Unreadable(node.start_byte)
        self._walk([self._root])
        self._skip()
        if self._words.at < len(self._text) or self._documents:
            raise Unreadable(self._words.at)

    def _inner(self, script: Word) -> None:
        if script.unknown:
            self._found.append(Simple([ANYTHING]))
        else:
            self._apart(script.text, _Script.whole)

    def _apart(self, text: str, read: Callable[["_Script"], object]) -> None:
        try:
            read(self._subshell(text))
        except Unreadable:
            raise Unreadable(self._words.at) from None

    def _subshell(self, text: str) -> "_Script":
        script = _Script(text, self._allowance, self._found, self._is_eased)
        script._blocks = (*self._blocks, Block(len(self._found), True))
        return script

    def _substitution(self, start: int) -> int:
        token = self._root and self._root.descendant_for_byte_range(start, start + 2)
        if token and token.type in ("$(", "<(", ">(") and token.parent:
            return self._substituted(token.parent)
        # The parser overlooks those in patterns and in some here-documents.
        rest = self._subshell(self._text[start:])
        rest._root = rest._parse()
        token = rest._root.descendant_for_byte_range(0, 2)
        if not token or not token.parent or not token.parent.type.endswith("_substitution") or token.parent.has_error:
            raise Unreadable(start)
        return start + rest._substituted(token.parent)

    def _substituted(self, node: "Node") -> int:
        waiting, self._documents = self._documents, []
        self._words.at = node.start_byte + 2
        outer, self._blocks = self._blocks, (*self._blocks, Block(node.id, True))
        self._walk(node.children[1:-1])
        self._blocks = outer
        self._skip()
        # In a substitution, bash 5.2 loses a `;` that follows a here-document, and joins the two commands.
        joins = self._document_before_semicolon > node.start_byte
        if self._words.at != node.end_byte - 1 or self._documents or joins:
            raise Unreadable(self._words.at)
        self._documents = waiting
        return node.end_byte

    def _walk(self, nodes: list["Node"]) -> None:
        """A long `a && b && …` is a deep tree, so this keeps its own stack."""
        words = self._words
        starts: dict[int | None, int] = {}
        blocks: dict[int | None, tuple[Block, ...]] = {None: self._blocks}
        stack: list[tuple[Node, Node | None]] = [(node, None) for node in reversed(nodes)]
        while stack:
            node, parent = stack.pop()
            self._skip()
            if min(node.end_byte, len(self._text)) <= words.at:
                continue
            if node.start_byte > words.at:
                raise Unreadable(words.at)
            own = (Block(node.id, node.type == "subshell"),) if node.type in _BLOCKS else ()
            self._blocks = blocks[node.id] = blocks[parent.id if parent else None] + own
            begun = bool(self._text[node.start_byte : words.at].strip(" \t\n"))
            if not begun and self._text.startswith(("((", "[["), words.at) and node.type not in ("program", "list"):
                self._expression(node, stack)
            elif node.type in _COMPOUND or (begun and node.children):
                starts[node.id] = len(self._found)
                stack += [(child, node) for child in reversed(node.children)]
            elif begun:
                raise Unreadable(words.at)
            else:
                self._token(node, parent, starts.get(_redirected(node, parent), len(self._found)))
                stack.append((node, parent))

    def _expression(self, node: "Node", stack: list[tuple["Node", "Node | None"]]) -> None:
        first = node.children[0] if node.children else node
        if first.type == "((" or (first.type == "[[" and self._text[first.end_byte :][:1] in " \t\n("):
            (self._words.arithmetic if first.type == "((" else self._words.enclosed)()
            if not first.parent or self._words.at not in [child.end_byte for child in first.parent.children]:
                raise Unreadable(first.start_byte)
        elif node.children:
            stack += [(child, node) for child in reversed(node.children)]
        else:
            raise Unreadable(self._words.at)

    def _token(self, node: "Node", parent: "Node | None", group: int) -> None:
        """Read what starts here. `group` is the first of the commands that a redirection on its own would be for."""
        words, start = self._words, self._words.at
        if node.type in _PUNCTUATION:
            words.at = node.end_byte
            if node.type == ";":
                self._document_before_semicolon = self._last_document
        elif node.type in _KEYWORDS:
            if not (keyword := words.word()) or keyword.text != node.type:
                raise Unreadable(start)
        elif parent and _is_heading(node, parent):
            self._heading(node, parent)
        else:
            members, command = self._found[group:], self._simple()
            if members and not command.words:
                for member in members:
                    self._allowance.spend("characters", len(command.redirects))
                    member.outer = command.redirects + member.outer
                self._found[:] = [other for other in self._found if other is not command]
        if words.at == start:
            raise Unreadable(start)
        self._last_token = node.type
        self._after = self._after if node.type in _OPENING else node.type

    def _heading(self, node: "Node", parent: "Node") -> None:
        word, name = self._words.word(), parent.child_by_field_name("variable")
        if word and name and parent.type == "for_statement":
            if node.id == name.id:
                self._loop = Simple(blocks=self._blocks, after=self._after)
                self._found.append(self._loop)
            else:
                self._loop.values.append((self._text[name.start_byte : name.end_byte], word))

    def _simple(self) -> Simple:
        words, command, first = self._words, Simple(blocks=self._blocks, after=self._after), self._words.at
        self._allowance.spend("commands")
        self._found.append(command)
        while True:
            self._allowance.spend("words")
            words.take(_BLANK)
            start = words.at
            if operator := words.take(_OPERATOR):
                command.redirects.append(
                    self._redirect((operator[1] or "").replace("\\\n", ""), operator[2] or operator[4])
                )
                continue
            if self._is_eased and TIMED.match(self._text, first) and TIMED_START.match(self._text, start):
                # After a pipe, `time` is a program and no keyword.
                if self._last_token in ("|", "|&"):
                    raise Unreadable(start)
                return command
            name = _ASSIGNMENT.match(self._text, start)
            if (word := words.word()) is None:
                return command
            values = [word._replace(text=word.text.partition("=")[2])]
            if name and word.text.endswith("=") and self._text.startswith("(", words.at):
                values = self._array()
                word = Word(self._text[start : words.at], True)
            program = command.words[0].text if command.words else None
            # bash runs a substitution in a subscript when it comes to use the name, however that was quoted.
            if (program in _EVALUATE_NAMES or (name and not program)) and _SUBSCRIPT.search(word.text):
                self._inner(ANYTHING)
            if command.words or not name:
                if not command.words and self._text[start : words.at].replace("\\\n", "") in _KEYWORDS:
                    raise Unreadable(start)
                command.words.append(word)
            else:
                command.variables.append(name[1])
                command.values += [(name[1], value) for value in values]

    def _array(self) -> list[Word]:
        self._words.at += 1
        self._skip()
        items = []
        while word := self._words.word():
            items.append(word)
            if _SUBSCRIPT.search(f"a{word.text}"):
                self._inner(ANYTHING)
            self._skip()
        if not self._text.startswith(")", self._words.at):
            raise Unreadable(self._words.at)
        self._words.at += 1
        return items

    def _redirect(self, descriptor: str, operator: str) -> Redirect:
        words = self._words
        words.take(_BLANK)
        if operator in ("<<", "<<-") and (delimiter := words.take(DELIMITER)):
            self._last_document = words.at
            self._documents.append((Redirect(descriptor, operator, ANYTHING), delimiter[0]))
            return self._documents[-1][0]
        if operator in ("<<", "<<-") or (target := words.word()) is None:
            raise Unreadable(words.at)
        return Redirect(descriptor, operator, target)

    def _skip(self) -> None:
        """Pass blanks, comments, line ends and the here-documents that follow them."""
        words = self._words
        while words.take(_BLANK) and self._text.startswith("\n", words.at):
            words.at += 1
            documents, self._documents = self._documents, []
            for redirect, delimiter in documents:
                self._document(redirect, delimiter)

    def _document(self, redirect: Redirect, written: str) -> None:
        delimiter = unquoted(written)
        expands, lines = delimiter == written, []
        while self._words.at < len(self._text) and (found := self._words.take(_CONTINUED_LINE if expands else _LINE)):
            line = found[1].replace("\\\n", "")
            if (line := line.lstrip("\t") if redirect.operator == "<<-" else line) == delimiter:
                break
            # In a substitution, bash ends the document at such a line too.
            if self._is_eased and line.startswith(delimiter) and ")" in line:
                raise Unreadable(self._words.at)
            lines.append(f"{line}\n")
        else:
            raise Unreadable(self._words.at)
        redirect.target = Word("".join(lines))
        if expands:
            self._apart(redirect.target.text, lambda body: setattr(redirect, "target", body._words.quoted("")))


def _redirected(node: "Node", parent: "Node | None") -> int | None:
    """The id of what a redirection follows. The parser hangs it on a whole list, and bash on the last member."""
    body = parent.child_by_field_name("body") if parent and node.type.endswith("_redirect") else None
    while body and body.type in ("list", "pipeline", "negated_command"):
        body = body.children[-1]
    return body.id if body else None


def _is_heading(node: "Node", parent: "Node") -> bool:
    """Whether it is a loop's variable or value, a case's subject or pattern, or a function's name."""
    if parent.type == "case_item":
        return node.start_byte < next(child.start_byte for child in parent.children if child.type == ")")
    return parent.type in _HEADED and not node.type.endswith("_redirect")
