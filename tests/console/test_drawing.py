from hypothesis import given
from hypothesis import strategies as st

from lameduck.core.times import DAY, SECOND
from lameduck.web.console.diff import lines
from lameduck.web.console.scale import Scale

times = st.integers(0, 100) | st.integers(0, 10**15)
values = st.recursive(
    st.none() | st.booleans() | st.integers(0, 2) | st.sampled_from(["a", "b"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=6,
)


@given(st.lists(st.tuples(times, times).map(sorted), min_size=1), st.lists(times))
def test_an_axis_keeps_order_and_stays_in_its_box(busy, asked):
    places = list(map(Scale(map(tuple, busy)), sorted(asked)))
    assert places == sorted(places)
    assert all(0 <= place <= 100 for place in places)


def test_a_far_deadline_leaves_the_steps_most_of_the_axis():
    scale = Scale([(0, SECOND), (SECOND, 2 * SECOND), (30 * DAY, 30 * DAY)])
    assert scale(2 * SECOND) > 80
    assert [gap.length for gap in scale.breaks] == [30 * DAY - 2 * SECOND]


@given(values, values)
def test_a_diff_is_empty_only_if_nothing_changed(old, new):
    assert not lines(old, old)
    assert (not lines(old, new)) == (repr(_ordered(old)) == repr(_ordered(new)))


def _ordered(value):
    if isinstance(value, dict):
        return {key: _ordered(value[key]) for key in sorted(value)}
    return [_ordered(item) for item in value] if isinstance(value, list) else value
