"""Decodes the API server's JSON, however deeply a user has nested a part of it."""

import re
from typing import Any

import orjson

_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"|[\[\]{}]')
_KEPT_DEPTH = 200


def decode(content: bytes) -> Any:
    """Kubernetes allows 10,000 levels and orjson 1,024. One such pod must not stop a watch."""
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:
        return orjson.loads(_pruned(content))


def _pruned(content: bytes) -> bytes:
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(content):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _KEPT_DEPTH:
                kept.append(content[start : token.start()] + b"null")
        elif token[0] in (b"]", b"}"):
            if depth == _KEPT_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, content[start:]])
