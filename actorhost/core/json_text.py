"""JSON for the runtime's own small records. The functions of `json` take several times as long over those."""

import json
from typing import Any

import msgspec.json

_decoder = json.JSONDecoder()


def dumps(value: object) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except (UnicodeEncodeError, TypeError):  # A lone surrogate, or a subclass of str.
        return json.dumps(value)


def loads(text: str) -> Any:
    return _decoder.raw_decode(text)[0]
