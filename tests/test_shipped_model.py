import json

from flexrel_jax.storage.any_model import SHIPPED_FOLDER
from tests.support.commands import start_flexrel


def test_it_is_small_enough_to_live_in_the_package():
    assert sum(path.stat().st_size for path in SHIPPED_FOLDER.iterdir()) <= 15_000_000


def test_with_no_model_named_it_captions_a_photograph_at_each_length(flexrel, photos):
    (cat,) = (photo for photo in photos if photo.stem == "cat")
    results = json.loads(flexrel("caption", cat, "--length=1,4,8", "--exact", "--json").out)
    captions = [result["caption"].split() for result in results]
    assert [len(words) for words in captions] == [1, 4, 8]
    assert all("cat" in words for words in captions)
    # Stopped before its sentence is over, it must not glue fragments to the last word.
    assert all(words[-1].isalpha() for words in captions)


def test_offline_the_message_says_what_to_fetch(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    process = start_flexrel("caption", photos[0])
    message = process.communicate()[1]
    assert process.returncode == 1
    assert "hf download HuggingFaceTB/SmolVLM-256M-Instruct" in message
