import pytest

from actorhost import InvalidInputError, Retry
from actorhost.core.retry import Policy
from actorhost.core.times import SECOND

DEFAULT = Policy(limit=5, delay=SECOND, backoff="exponential", max_delay=60 * SECOND)


@pytest.mark.parametrize(
    ("retry", "waits"),
    [
        (None, [1, 2, 4, 8]),
        (Retry(), [1, 2, 4, 8]),
        (Retry(limit=1), []),
        (Retry(limit=9), [1, 2, 4, 8, 16, 32, 60, 60]),
        (Retry(delay="3s", backoff="constant"), [3, 3, 3, 3]),
        (Retry(delay=3, backoff="Linear"), [3, 6, 9, 12]),
        (Retry(delay=0), [0, 0, 0, 0]),
        (Retry(max_delay=3), [1, 2, 3, 3]),
        (Retry(max_delay="500ms"), [0.5, 0.5, 0.5, 0.5]),
        (Retry(delay="1h", backoff="constant"), [3600, 3600, 3600, 3600]),
    ],
)
def test_set_fields_decide_the_waits_and_the_rest_are_the_owners(retry, waits):
    policy = DEFAULT.overridden_by(retry)
    assert [policy.wait_after(failures) / SECOND for failures in range(1, policy.limit)] == waits
    assert Policy.from_json(policy.to_json()) == policy
    assert DEFAULT.overridden_by(policy.as_retry()).wait_after(3) == policy.wait_after(3)


def test_the_wait_after_any_number_of_failures_is_the_cap():
    assert DEFAULT.wait_after(10**12) == DEFAULT.max_delay


def test_retries_are_equal_however_they_are_spelled():
    assert Retry(delay="1m", backoff="LINEAR") == Retry(delay=60, backoff="linear")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        *(({"limit": limit}, "limit must be a whole number of at least 1") for limit in (0, -1, 1.5, True, "3")),
        ({"delay": "soon"}, "Retry's delay cannot be 'soon'"),
        ({"max_delay": -1}, "Retry's max_delay cannot be negative"),
        ({"backoff": "expo"}, "'constant', 'linear', 'exponential'"),
        ({"delay": 10, "max_delay": 5}, "shorter than its delay"),
    ],
)
def test_a_bad_field_is_refused_by_name(fields, message):
    with pytest.raises(InvalidInputError, match=message):
        Retry(**fields)


@pytest.mark.parametrize("retry", [3, {"limit": 3}])
def test_anything_but_a_retry_is_refused_with_an_example(retry):
    with pytest.raises(InvalidInputError, match=r"Retry\(limit=3"):
        DEFAULT.overridden_by(retry)
