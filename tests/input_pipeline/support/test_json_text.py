import json

import pytest
from hypothesis import given, strategies

from flexrel_jax.input_pipeline.support.files import as_path, read_json, read_json_as, write_json
from flexrel_jax.input_pipeline.support.json_text import BadJson, HalfCharacter, parse_json

pytestmark = pytest.mark.quick


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"[" * 100_000, "nested too deeply"),
        (b'{"id": ' + b"9" * 5000 + b"}", "a number of over 4,300 digits"),
        (b'{\n "text": "a cat \\ud83d"}', r"\\ud83d at line 2, column 17 is half of an emoji"),
        (b'{"text": "\xed\xa0\xbd"}', "byte 10 is not UTF-8"),
        (b'{"text": "a cat}', "Unterminated string starting at column 10"),
    ],
    ids=["deep", "long number", "half an emoji", "half an emoji in bytes", "cut"],
)
def test_odd_json_gets_a_message_with_the_file_and_the_cause(tmp_path, content, message):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(BadJson, match=rf"a\.json: .*{message}"):
        read_json_as(as_path(tmp_path / "a.json"), dict, "any layout")


@given(strategies.lists(strategies.sampled_from(["\ud83d", "\ude00", "\U0001f600", "\\", "ud83d", "é", '"'])))
def test_exactly_the_texts_that_cannot_be_encoded_are_refused(pieces):
    line = json.dumps("".join(pieces))
    text = json.loads(line)
    if any("\ud800" <= character <= "\udfff" for character in text):
        with pytest.raises(HalfCharacter):
            parse_json(line, "line 1")
    else:
        assert parse_json(line, "line 1") == text


def test_our_own_files_keep_a_file_name_that_is_not_utf_8(tmp_path):
    name = b"caf\xe9.jpg".decode(errors="surrogateescape")
    write_json(as_path(tmp_path / "receipt.json"), [name])
    assert read_json(as_path(tmp_path / "receipt.json")) == [name]
