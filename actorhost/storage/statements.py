"""Splits users' SQL into statements, and tells which of them may write."""

import functools
import itertools
import re
import sqlite3

import attrs

from actorhost.core.errors import SqlError
from actorhost.storage.object_format import is_reserved, reserved_refusal

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|((?:'[^']*')+|(?:"[^"]*")+|(?:`[^`]*`)+|\[[^\]]*\]|\w+|\S)""", re.DOTALL
)
_WRITING_WORDS = frozenset({"insert", "update", "delete", "replace"})
_WRITING_PRAGMAS = frozenset({"optimize", "incremental_vacuum", "defer_foreign_keys"})
_SCANNING_WORDS = frozenset({"analyze", "optimize", "reindex", "integrity_check", "quick_check", "dbstat"})
_BOOLEANS = dict.fromkeys(("on", "1", "true", "yes"), True) | dict.fromkeys(("off", "0", "false", "no"), False)
_MAX_CACHED_CHARACTERS = 4096


@attrs.frozen
class Statement:
    text: str
    writes: bool
    uncounted: bool
    """Whether it changes rows that sqlite3 does not count, going as it does by a statement's first word."""
    target: str | None
    """The table that it inserts into, or updates with OR REPLACE, in lower case."""
    changes_schema: bool
    scans_file: bool
    """Whether it looks at every table, and not only at those that it names."""
    replaces: bool
    """Whether it is a REPLACE, or an INSERT or UPDATE OR REPLACE."""
    foreign_keys: bool | None
    """What it sets `PRAGMA foreign_keys` to, if it does."""


def split(query: str) -> tuple[Statement, ...]:
    return _split_cached(query) if len(query) <= _MAX_CACHED_CHARACTERS else _split(query)


def _split(query: str) -> tuple[Statement, ...]:
    if "\0" in query:
        raise SqlError("a query cannot hold a NUL character. Pass such text as a binding.")
    statements = []
    start = 0
    words: list[str] = []
    for token in _TOKEN.finditer(query):
        if token[1] == "\N{BYTE ORDER MARK}" and not words:
            start = token.end()  # A file that an editor has saved may begin with one, and files get joined.
        elif token[1] == ";" and sqlite3.complete_statement(query[start : token.end()]):  # A trigger has its own.
            if words:
                statements.append(_statement(query[start : token.start()], words))
            start, words = token.end(), []
        elif token[1]:
            words.append(token[1].lower())
    if words:
        statements.append(_statement(query[start:], words))
    return tuple(statements)


_split_cached = functools.lru_cache(maxsize=512)(_split)


def _statement(text: str, words: list[str]) -> Statement:
    # replace() is also a function.
    verbs = {word for word, after in itertools.pairwise(words) if word in _WRITING_WORDS and after != "("}
    foreign_keys = None
    match words:
        case ["select" | "values" | "explain", *_]:
            writes = False
        case ["with", *_]:
            writes = bool(verbs)
        case ["pragma", *rest]:
            names = [_unquoted(word) for word in rest if word not in "=()+"]
            writes = not _WRITING_PRAGMAS.isdisjoint(names)
            foreign_keys = _foreign_keys(names[2:] if "." in names[1:2] else names)
        case ["vacuum", *_]:
            raise SqlError("VACUUM is not allowed: it cannot be part of a turn. SQLite reuses free pages by itself.")
        case ["alter", *_, "rename", "to", name] if is_reserved(_unquoted(name)):
            raise SqlError(reserved_refusal(_unquoted(name)))  # The authorizer is never shown the new name.
        case _:
            writes = True
    replaces = "replace" in verbs and words[0] in (*_WRITING_WORDS, "with")
    # A statement found in sqlite3's cache skips the authorizer, so none of theirs may read like one of ours.
    return Statement(
        f"/* user */ {text}",
        writes,
        uncounted=writes and words[0] == "with",
        target=_target(words) if words[0] in (*_WRITING_WORDS, "with") else None,
        changes_schema=words[0] in ("create", "drop", "alter"),
        scans_file=any(word.removeprefix("pragma_") in _SCANNING_WORDS for word in words),
        replaces=replaces,
        foreign_keys=foreign_keys,
    )


def _target(words: list[str]) -> str | None:
    keyword = "into" if "into" in words else "replace"
    after = words[words.index(keyword) + 1 :] if keyword in words else []
    name = after[2:3] if after[1:2] == ["."] else after[:1]
    return _unquoted(name[0]) if name else None


def _foreign_keys(pragma: list[str]) -> bool | None:
    if pragma[:1] != ["foreign_keys"] or not (value := "".join(pragma[1:])):
        return None
    if value not in _BOOLEANS:
        raise SqlError(f"PRAGMA foreign_keys is ON or OFF, not {value[:80]!r}")  # SQLite would take it for OFF.
    return _BOOLEANS[value]


def _unquoted(word: str) -> str:
    return word.strip("'\"`[]")
