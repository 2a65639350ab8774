from datetime import UTC, datetime, timedelta

from gpushare.kube.certificates import KeyPair, make_pair, renew, to_serve

HOST = "gpushare.gpushare.svc"
START = datetime(2026, 1, 1, tzinfo=UTC)
LIFE = timedelta(days=90)


def test_over_two_years_every_certificate_is_trusted_for_weeks_before_it_is_served():
    pairs, trusted_since, served = [], {}, set()
    for day in range(730):
        now = START + timedelta(days=day)
        pairs = renew(pairs, HOST, now, LIFE)
        trusted_since = {pair: trusted_since.get(pair, day) for pair in pairs}
        pair = to_serve(pairs, now)
        served.add(pair)
        assert len(pairs) <= 3
        assert pair.spent(now) < 0.75
        assert trusted_since[pair] == 0 or day - trusted_since[pair] >= 14
    assert len(served) == 16


def test_damaged_mismatched_foreign_and_expired_pairs_are_replaced():
    good, other = make_pair(HOST, START, LIFE), make_pair(HOST, START, LIFE)
    bad = [
        KeyPair(b"junk", good.key),
        KeyPair(good.certificate, other.key),
        make_pair("elsewhere.svc", START, LIFE),
        make_pair(HOST, START - 2 * LIFE, LIFE),
    ]
    (fresh,) = renew(bad, HOST, START, LIFE)
    assert fresh not in bad
    assert renew([*bad, good], HOST, START, LIFE) == [good]
