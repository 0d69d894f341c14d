from hypothesis import given, seed
from hypothesis import strategies as st

from hoi_pipeline.data.formats.labels.escaping import escape_formula, unescape_formula


@seed(0)
@given(st.text("'=+-@ a"))
def test_unescaping_inverts_escaping(text):
    assert not escape_formula(text).lstrip().startswith(tuple("=+-@"))
    assert unescape_formula(escape_formula(text)) == text
