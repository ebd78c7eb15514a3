"""Splits users' SQL into statements, and tells which of them may write."""

import functools
import re
import sqlite3

import attrs

from actorhost.core.errors import SqlError
from actorhost.storage.authorizer import is_reserved, reserved_refusal

_TOKEN = re.compile(r"""--[^\n]*|/\*.*?(?:\*/|\Z)|('[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]|\w+|\S)""", re.DOTALL)
_WRITING_WORDS = frozenset({"insert", "update", "delete", "replace"})
_WRITING_PRAGMAS = frozenset({"optimize", "incremental_vacuum", "defer_foreign_keys"})
_MAX_CACHED_CHARACTERS = 4096


@attrs.frozen
class Statement:
    text: str
    writes: bool


def split(query: str) -> tuple[Statement, ...]:
    return _split_cached(query) if len(query) <= _MAX_CACHED_CHARACTERS else _split(query)


def _split(query: str) -> tuple[Statement, ...]:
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
    match words:
        case ["select" | "values" | "explain", *_]:
            writes = False
        case ["with", *_]:
            writes = not _WRITING_WORDS.isdisjoint(words)
        case ["pragma", *_]:
            writes = any(_unquoted(word) in _WRITING_PRAGMAS for word in words)
        case ["alter", *_, "rename", "to", name] if is_reserved(_unquoted(name)):
            raise SqlError(reserved_refusal(_unquoted(name)))  # The authorizer is never shown the new name.
        case _:
            writes = True
    # A statement found in sqlite3's cache skips the authorizer, so none of theirs may read like one of ours.
    return Statement(f"/* user */ {text}", writes)


def _unquoted(word: str) -> str:
    return word.strip("'\"`[]")
