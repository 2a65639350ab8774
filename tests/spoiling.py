"""Copies of a JSON value, each with one field replaced by junk."""

JUNK = [None, 7, "x", [], [7], {}, {"x": None}]


def spoil(value, junk):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from (value | {key: each} for each in (junk, *spoil(inner, junk)))
    elif isinstance(value, list) and value:
        yield from ([each, *value[1:]] for each in (junk, *spoil(value[0], junk)))
