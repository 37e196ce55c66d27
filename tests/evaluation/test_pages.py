"""The preference study and the report, in a browser of a phone's width."""

import json

import pytest
from etils import epath
from playwright.sync_api import expect

from flexrel_jax.evaluation import report
from flexrel_jax.evaluation.scoring.preference_study import Trial, study_files, tally
from flexrel_jax.pictures.pages import render
from tests.support.browser import PHONE, chromium, scrolls_sideways
from tests.support.models import SCENES


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


def test_a_voter_keeps_their_votes_and_counts_once(browser, tmp_path):
    files = study_files(SCENES, [Trial(0, 1, 2), Trial(3, 4, 5)], "siglip")
    html, key = files.values()
    (tmp_path / "study.html").write_text(html)
    (tmp_path / "key.json").write_text(json.dumps(key))
    page = browser.new_page(viewport=PHONE)
    page.on("dialog", lambda dialog: dialog.accept())

    def save(name):
        with page.expect_download() as download:
            page.click("#save")
        download.value.save_as(tmp_path / "votes" / name)
        return tally(epath.Path(tmp_path / "key.json"), epath.Path(tmp_path / "votes"))

    page.goto((tmp_path / "study.html").as_uri())
    assert page.locator("img").first.bounding_box()["width"] > 200
    assert not scrolls_sideways(page)
    page.check("[name='0'][value=same]")
    save("z.json")
    page.reload()
    expect(page.locator("[name='0'][value=same]")).to_be_checked()
    page.check(f"[name='0'][value={key['ours'][0]}]")
    estimates, counts = save("a.json")
    assert (counts["voters"], counts["votes"], estimates["prefer_ours"].value) == (1, 1, 1)

    page.click("#another")
    page.check("[name='1'][value=same]")
    _, counts = save("b.json")
    assert (counts["voters"], counts["votes"]) == (2, 2)


def test_the_report_fits_a_phone(browser):
    table = [["system", "caption_similarity", "recall_at_1", "recall_at_5"], ["FlexRel", *["0.86 (0.85 to 0.87)"] * 3]]
    task = {"protocol": "", "images": 1, "table": table, "published": {}}
    card = {"id": "1" * 80, "images": [], "lines": [], "regions": []}
    html = render(
        epath.Path(report.__file__).with_suffix(".html"),
        model={"step": 1, "fingerprint": "0"},
        split="val",
        data="/a/long/path" * 9,
        supervised=False,
        skipped={},
        tasks={"relational_retrieval": task},
        pictures={"relational_retrieval": {"figures": {}, "examples": {"Best": [card]}}},
    )
    page = browser.new_page(viewport=PHONE)
    page.set_content(html)
    assert not scrolls_sideways(page)
    assert page.locator("table").bounding_box()["width"] <= PHONE["width"]
