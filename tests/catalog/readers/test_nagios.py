import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_catalog.readers.nagios import read_plugin_output


@pytest.mark.parametrize(
    ("text", "summary", "values"),
    [
        ("FANS OK\r\n", "FANS OK", {}),
        ("OK | t=0.27s;;;0 /=2643MB;5;6 low=-4", "OK", {"t": 0.27, "/": 2643, "low": -4}),
        ("OK|loss=0%, 'it''s a=b'=1e3\r\n", "OK", {"loss": 0, "it's a=b": 1000}),
        ("OK | a=1\nlong b=2\ntext | c=3\nd=4", "OK", {"a": 1, "c": 3, "d": 4}),
        ("OK | a=U b=inf c=1,5 d=1e999 e=0x10", "OK", dict.fromkeys("abcde")),
        ("OK | a=1 a=2 a=1 b=1 b=1", "OK", {"a": None, "b": 1}),
    ],
)
def test_output_is_read(text, summary, values):
    assert read_plugin_output(text) == (summary, values)


@given(
    st.dictionaries(
        st.text(st.characters(exclude_characters="\n"), min_size=1),
        st.floats(allow_nan=False, allow_infinity=False),
    )
)
def test_any_label_and_number_are_read_back(values):
    pairs = ("'{}'={};1;2".format(label.replace("'", "''"), n) for label, n in values.items())
    assert read_plugin_output("OK | " + " ".join(pairs)).values == values


@given(st.text("|'=; \n1.ea-"))
def test_any_text_gives_one_line(text):
    assert "\n" not in read_plugin_output(text).summary
