import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seatrial_aggregator.webhooks.settings import Receiver, read_settings
from seatrial_common.errors import InputError
from tests.aggregator.webhooks.support import KEY, PRIVATE_PATH, SECRET
from tests.support.command import seatrial

URL = f"https://127.0.0.1:1/{PRIVATE_PATH}"
GOOD = {"name": "tickets", "url": URL, "secret": SECRET}
TYPED = f"receivers:\n  - name: tickets\n    url: {URL}\n    secret: {SECRET}\n"
FIELDS = [field.alias for field in Receiver.model_fields.values()]


def read(*receivers):
    return read_settings(json.dumps({"receivers": receivers}), source="hooks.yaml")


def refusal_of(text):
    try:
        read_settings(text, source="hooks.yaml")
    except InputError as error:
        return str(error)
    return ""


def assert_private(text):
    assert "PrivatePart" not in text
    assert SECRET[6:20] not in text


def test_a_key_is_read_with_or_without_its_prefix_and_padding():
    for secret in (SECRET, SECRET.removeprefix("whsec_"), SECRET.rstrip("="), f"{SECRET}\n"):
        settings = read(GOOD | {"secret": secret})
        assert settings.receivers[0].keys == [KEY]
        assert_private(repr(settings) + settings.model_dump_json())


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"secret": None}, "secret"),
        ({"secret": "whsec_c2hvcnQ="}, "secret"),
        ({"previousSecret": "not base64 at all, though long enough"}, "previousSecret"),
        ({"url": URL.removeprefix("https://")}, "url"),
        ({"url": "file:///" + PRIVATE_PATH}, "url"),
        ({"url": f"{URL}\nHost: b"}, "url"),
        ({"url": "https://127.0.0.1:99999/"}, "url"),
        ({"url": f"http://0.0.0.0:1/{PRIVATE_PATH}"}, "allowHttp"),
        ({"authorization": "Bearer a\r\nX: b"}, "authorization"),
        ({"authorization": "Bearer a", "url": "https://a:b@127.0.0.1:1/"}, "authorization"),
        ({"name": URL}, "name"),
        ({"events": ["fault.open"]}, "fault.opened"),
        ({"events": []}, "events"),
        ({"format": "Slak"}, "slack"),
        ({"groupWait": "2h"}, "groupWait"),
        ({"caFile": "absent.pem"}, "caFile"),
        ({"ulr": URL}, "url"),
    ],
)
def test_a_mistake_is_refused_by_name(change, named):
    with pytest.raises(InputError, match=rf"hooks.yaml: receivers\[0\].*{named}") as refusal:
        read(GOOD | change)
    assert_private(str(refusal.value))


def test_receivers_are_few_and_have_their_own_names():
    for receivers in ([GOOD, GOOD], [GOOD | {"name": f"r{n}"} for n in range(17)]):
        with pytest.raises(InputError, match="receivers"):
            read(*receivers)


@pytest.mark.parametrize("private", [URL, SECRET, [URL], {URL: SECRET}], ids=range(4))
def test_no_error_quotes_a_secret_that_is_in_the_wrong_place(private):
    documents = [private, {"receivers": private}, {"receivers": [GOOD], "schemaVersion": private}]
    for document in [*documents, *({"receivers": [GOOD | {name: private}]} for name in FIELDS)]:
        assert_private(refusal_of(json.dumps(document)))


@given(st.integers(0, len(TYPED)), st.integers(0, 3), st.text("*&!%:{[\"'\n -", max_size=2))
def test_no_slip_of_the_keyboard_crashes_or_quotes_a_secret(at, lost, typed):
    assert_private(refusal_of(TYPED[:at] + typed + TYPED[at + lost :]))


@pytest.mark.parametrize("mark", ["*", "!", "!!", "&"])
def test_nor_does_a_yaml_error(mark):
    with pytest.raises(InputError, match=r"hooks\.yaml") as refusal:
        read_settings(TYPED.replace("whsec_", f"{mark}whsec_"), source="hooks.yaml")
    assert_private(str(refusal.value))


def test_a_bad_file_stops_the_command_before_it_makes_any_state(tmp_path):
    (tmp_path / "hooks.yaml").write_text(TYPED.replace("url: ", "url:"))
    where = ["--listen", "127.0.0.1:0", "--state", tmp_path / "state"]
    done = seatrial("aggregator", *where, "--webhooks", tmp_path / "hooks.yaml")
    assert (done.returncode, "hooks.yaml" in done.stderr) == (2, True)
    assert_private(done.stderr)
    assert not (tmp_path / "state").exists()
