"""A stored value as ordinary JSON, for readers that are not Python."""

import base64
import json
import math
from datetime import date, time, timedelta


def plain_json(value: object) -> object:
    """It cannot be turned back: times become text, bytes base64, and tuples and sets lists."""
    match value:
        case float() if not math.isfinite(value):
            return None
        case None | str() | int() | float():
            return value
        case dict():
            return {_key(plain_json(key)): plain_json(item) for key, item in value.items()}
        case list() | tuple() | set() | frozenset():
            return [plain_json(item) for item in value]
        case bytes():
            return base64.b64encode(value).decode()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
    return str(value)


def _key(key: object) -> str:
    return key if isinstance(key, str) else json.dumps(key)
