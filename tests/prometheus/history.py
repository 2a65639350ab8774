"""Writes a made-up past into a real Prometheus, with the markers that end a series in a scrape."""

import struct
import urllib.request
from collections import defaultdict

_STALE = struct.pack("<Q", 0x7FF0000000000002)
# Prometheus takes no sample that is over an hour older than its newest.
_BATCH_SECONDS = 1800


def _varint(number):
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _varint(rest) if rest else bytes([low])


def _field(number, content):
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _series(labels, samples):
    named = (_field(1, _field(1, k.encode()) + _field(2, v.encode())) for k, v in labels if v)
    timed = (_field(2, b"\x09" + value + b"\x10" + _varint(at * 1000)) for at, value in samples)
    return _field(1, b"".join((*named, *timed)))


def _send(url, batch):
    body = b"".join(_series(*pair) for pair in batch.items())
    # Snappy's form of one run of bytes that are not compressed.
    packed = _varint(len(body)) + b"\xfc" + struct.pack("<I", len(body) - 1) + body
    urllib.request.urlopen(f"{url}/api/v1/write", packed).close()


def write(url, times, scrape):
    """`scrape(time)` gives each series as its name, its labels and its value."""
    batch, last = defaultdict(list), {}
    for at in times:
        now = {
            tuple(sorted({"__name__": name, **labels}.items())): struct.pack("<d", value)
            for name, labels, value in scrape(at)
        }
        for labels, value in (dict.fromkeys(last, _STALE) | now).items():
            batch[labels].append((at, value))
        last = now
        if batch and ((at - times.start) % _BATCH_SECONDS == 0 or at == times[-1]):
            _send(url, batch)
            batch.clear()
