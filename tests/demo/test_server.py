import io
import json
import os
import shutil
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from etils import epath
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from flexrel_jax.config.schema import LanguageModelConfig
from flexrel_jax.demo import server
from flexrel_jax.inference.search_index import SearchIndex
from flexrel_jax.input_pipeline.support.skips import SkipReport
from flexrel_jax.llm.client import LanguageModel
from tests.support.chat_server import chat_server
from tests.support.commands import unavailable

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def app(model, tiny_owl, scenes, tmp_path):
    (scenes / "06.png").rename(scenes / f"{MARKUP}.png")
    index = SearchIndex(epath.Path(tmp_path / "index"), model.fingerprint, create=True)
    index.update(model, [str(path) for path in scenes.iterdir()], SkipReport())
    with chat_server(lambda request: MARKUP) as chat:
        llm = LanguageModel(LanguageModelConfig(chat.url, "mock"))
        yield server.create_app(server.Demo(model, str(tiny_owl), index, llm))


@pytest.fixture
def url(app):
    running = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=running.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{running.port}"
    running.shutdown()


def test_twenty_requests_at_once_each_get_their_own_answer(url, model, scenes):
    def post(route, body):
        with urllib.request.urlopen(f"{url}/api/{route}", body) as response:
            return json.load(response)

    def ask(path, box, length):
        body = {"image": post("images", path.read_bytes())["image"], "boxes": [box], "length": length}
        return post("caption", json.dumps(body).encode())["captions"][0]

    paths = [scenes / f"{job % 5:02d}.png" for job in range(20)]
    boxes = [[job, job, 50 + job, 60] for job in range(20)]
    lengths = [3 + job % 4 for job in range(20)]
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(ask, paths, boxes, lengths))
    for path, box, length, answer in zip(paths, boxes, lengths, answers, strict=True):
        (expected,) = model.caption(path, box, length=length)
        assert (answer["box"], answer["caption"], answer["score"]) == (box, expected.caption, expected.score)


def test_limits_and_other_sites_are_refused(app, scenes):
    client = app.test_client()
    image = client.post("/api/images", data=(scenes / "00.png").read_bytes()).json["image"]
    huge = io.BytesIO()
    Image.new("1", (9000, 9000)).save(huge, "PNG")
    refusals = [
        (client.post("/api/images", data=bytes(server.MAX_UPLOAD_BYTES + 1)), 413),
        (client.post("/api/images", data=huge.getvalue()), 400),
        (client.post("/api/caption", json={"image": image, "boxes": [[0, 0, 9, 9]] * 65}), 400),
        (client.post("/api/caption", json={"image": image, "length": 65}), 400),
        (client.post("/api/caption", json={"image": str(scenes / "00.png")}), 404),
        (client.post("/api/caption", json={"image": image}, headers={"Origin": "http://other.invalid"}), 403),
        (client.get("/api/info", headers={"Host": "other.invalid"}), 403),
    ]
    for reply, status in refusals:
        assert reply.status_code == status
        assert "error" in reply.json


def test_the_page_in_a_browser(url, model, scenes, tmp_path):
    chromium = shutil.which(os.environ.get("FLEXREL_TEST_BROWSER", "chromium"))
    if not chromium:
        unavailable("chromium is not on the PATH; set FLEXREL_TEST_BROWSER")
    photo = shutil.copy(scenes / "00.png", tmp_path / f"{MARKUP}.png")
    requested = []
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.goto(url)
        page.set_input_files("#file", photo)
        expect(page.locator("#caption")).not_to_be_empty()

        frame = page.locator("#stage").bounding_box()
        page.mouse.move(frame["x"] + frame["width"] / 4, frame["y"] + frame["height"] / 4)
        page.mouse.down()
        page.mouse.move(frame["x"] + frame["width"] * 3 / 4, frame["y"] + frame["height"] * 3 / 4)
        page.mouse.up()
        page.locator("#length").press("ArrowRight")
        (expected,) = model.caption(photo, [24, 24, 72, 72], length=5, exact=True)
        expect(page.locator("#caption")).to_have_text(expected.caption)
        page.locator("#stage").press("ArrowRight")
        assert page.locator("#box").evaluate("box => box.style.left") == "27%"

        page.fill("#prefix", MARKUP)
        expect(page.locator("#caption")).to_contain_text(MARKUP)
        page.click("#describe")
        expect(page.locator("#described li").first).not_to_be_empty()
        page.fill("#question", "What is it?")
        page.press("#question", "Enter")
        expect(page.locator("#dialogue")).to_contain_text(MARKUP)
        page.locator("#stage").press("Escape")
        page.click("#search button")
        expect(page.locator("#matches")).to_contain_text(MARKUP)
        expect(page.locator("#name")).to_have_text(f"{MARKUP}.png")
        assert page.locator("img[src=x]").count() == 0
    assert all(address.startswith((url, "data:")) for address in requested)
