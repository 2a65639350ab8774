import orjson
import pytest

from gpushare.kube.decoding import decode


def test_what_is_too_deep_is_cut_and_the_rest_is_kept():
    deep = b'{"a]":[' * 3000 + b'"}\\""' + b"]}" * 3000
    found = decode(b'{"before":"[{","deep":' + deep + b',"after":[1]}')
    assert (found["before"], found["after"], list(found["deep"])) == ("[{", [1], ["a]"])


@pytest.mark.parametrize("content", [b"", b'{"a":', b"[" * 3000])
def test_what_is_not_json_is_still_refused(content):
    with pytest.raises(orjson.JSONDecodeError):
        decode(content)
