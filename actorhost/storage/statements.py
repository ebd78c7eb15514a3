"""Splits users' SQL into statements, and tells which of them may write."""

import functools
import itertools
import re
import sqlite3

import attrs

from actorhost.core.errors import SqlError
from actorhost.storage.authorizer import is_reserved, reserved_refusal

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|((?:'[^']*')+|(?:"[^"]*")+|(?:`[^`]*`)+|\[[^\]]*\]|\w+|\S)""", re.DOTALL
)
_WRITING_WORDS = frozenset({"insert", "update", "delete", "replace"})
_WRITING_PRAGMAS = frozenset({"optimize", "incremental_vacuum", "defer_foreign_keys"})
_MAX_CACHED_CHARACTERS = 4096


@attrs.frozen
class Statement:
    text: str
    writes: bool
    uncounted: bool
    """Whether it changes rows that sqlite3 does not count, going as it does by a statement's first word."""
    enables_foreign_keys: bool


def split(query: str) -> tuple[Statement, ...]:
    return _split_cached(query) if len(query) <= _MAX_CACHED_CHARACTERS else _split(query)


def _split(query: str) -> tuple[Statement, ...]:
    if "\0" in query:
        raise SqlError("a query cannot hold a NUL character. Pass such text as a binding.")
    statements = []
    start = 0
    words: list[str] = []
    for token in _TOKEN.finditer(query):
        # The body of a trigger has semicolons of its own.
        if token[1] == ";" and sqlite3.complete_statement(query[start : token.end()]):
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
    enables_foreign_keys = False
    match words:
        case ["select" | "values" | "explain", *_]:
            writes = False
        case ["with", *_]:
            # replace() is also a function.
            writes = any(word in _WRITING_WORDS and after != "(" for word, after in itertools.pairwise(words))
        case ["pragma", *_]:
            names = set(map(_unquoted, words))
            writes = not _WRITING_PRAGMAS.isdisjoint(names)
            enables_foreign_keys = "foreign_keys" in names and not names.isdisjoint({"on", "1", "true", "yes"})
        case ["vacuum", *_]:
            raise SqlError("VACUUM is not allowed: it cannot be part of a turn. SQLite reuses free pages by itself.")
        case ["alter", *_, "rename", "to", name] if is_reserved(_unquoted(name)):
            raise SqlError(reserved_refusal(_unquoted(name)))  # The authorizer is never shown the new name.
        case _:
            writes = True
    # A statement found in sqlite3's cache skips the authorizer, so none of theirs may read like one of ours.
    return Statement(f"/* user */ {text}", writes, writes and words[0] == "with", enables_foreign_keys)


def _unquoted(word: str) -> str:
    return word.strip("'\"`[]")
