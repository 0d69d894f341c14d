"""Labels stay inside the image and never overlap."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from hoi_pipeline.pipeline.reporting.text_layout import find_free_rectangle, load_font, truncate_text


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.integers(-20, 220), st.integers(-20, 220), st.integers(1, 60)), max_size=12))
def test_rectangles_are_disjoint_and_inside_the_image(requests):
    rectangles = []
    for left, top, width in requests:
        rectangles.append(find_free_rectangle((left, top, left + width, top + 8), rectangles, (200, 200)))
    assert all(0 <= coordinate <= 200 for rectangle in rectangles for coordinate in rectangle)
    for first, second in itertools.combinations(rectangles, 2):
        assert any(first[axis] >= second[axis + 2] or second[axis] >= first[axis + 2] for axis in (0, 1))


def test_rectangle_moves_by_the_minimum_distance():
    preferred = (10, 12, 50, 22)
    assert find_free_rectangle(preferred, [], (100, 100)) == preferred
    assert find_free_rectangle(preferred, [(10, 10, 50, 20)], (100, 100)) == (10, 20, 50, 30)
    assert find_free_rectangle(preferred, [(0, 0, 100, 95)], (100, 100)) is None


def test_long_text_is_truncated_to_one_line():
    text = truncate_text("cut\nbread " * 100, 12, 100)
    assert text.startswith("cut bread")
    assert load_font(12).getlength(text) <= 100
