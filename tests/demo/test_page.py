"""The page in a browser, on the real server. The model is a stand-in that says what it was asked."""

import json
import shlex
import threading
from types import SimpleNamespace

import pytest
from PIL import Image
from playwright.sync_api import expect

from flexrel_jax import Caption, InputError
from flexrel_jax.cli.main import parse_command_line
from flexrel_jax.demo import routes, server, uploads
from flexrel_jax.inference.region_inputs import as_regions
from tests.support.browser import PHONE, chromium, scrolls_sideways, serving

MARKUP = "<img src=x onerror=alert(1)>"
CLICKED = (10.0, 10.0, 90.0, 90.0)


class Echo:
    """Stands in for the model and for the language model."""

    def __init__(self):
        self.captions_asked = 0
        self.failure = ""
        self.dialogues = []
        self.may_answer = threading.Event()

    def caption(self, image, boxes=None, *, length=None, points=None, prefix="", attribute=(), **_):
        self.captions_asked += 1
        if self.failure:
            raise InputError(self.failure)
        (region,), _ = as_regions(boxes if points is None else CLICKED, image.size)
        box = tuple(region.box.tolist())
        text = f"{attribute or prefix} {'mask' if region.mask else 'box'} {','.join(f'{value:.0f}' for value in box)}"
        return [Caption(box, words, text.strip(), 0.5) for words in length or [4]]

    def find(self, image, text, **_):
        return [Caption((20.0, 20.0, 60.0, 60.0), 2, text, 0.4), Caption(CLICKED, 2, text, 0.1)]

    def describe(self, image, **_):
        return [Caption(CLICKED, 2, MARKUP, 0.5)]

    def ask(self, messages, *_):
        self.dialogues.append(messages)
        number = len(self.dialogues)
        self.may_answer.wait(60)
        return f"answer {number}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def site(browser):
    """The page, once it has captioned its first sample."""
    echo = Echo()
    demo = routes.Demo(echo, "owl", index=None, llm=echo)
    requested = []
    errors = []
    with serving(server.create_app(demo)) as url, browser.new_context() as context:
        page = context.new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        caption = page.locator("#captions p").first
        expect(caption).to_have_text("box 170,15,412,305")
        yield SimpleNamespace(page=page, echo=echo, demo=demo, caption=caption)
        assert page.locator("img[src=x]").count() == 0
    assert not errors
    assert all(address.startswith((url, "data:", "blob:")) for address in requested)


def picture(path, size=(200, 100)):
    Image.new("RGB", size, "teal").save(path)
    return path


def drag(page, start, end):
    """Drags between two points, which are fractions of the photograph."""
    frame = page.locator("#stage").bounding_box()
    for (x, y), button in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(frame["x"] + x * frame["width"], frame["y"] + y * frame["height"], steps=4)
        button()


def shown_command(page):
    program, *words = shlex.split(page.inner_text("#command"))
    assert program == "flexrel"
    return parse_command_line(words)


def test_each_way_of_pointing_has_its_caption_and_command(site, tmp_path):
    page = site.page
    name = f"it's {MARKUP}.png"
    page.set_input_files("#file", picture(tmp_path / name))
    expect(site.caption).to_have_text("box 0,0,200,100")
    drag(page, (0.25, 0.2), (0.75, 0.8))
    expect(site.caption).to_have_text("box 50,20,150,80")
    page.locator("#stage").press("ArrowRight")
    page.locator("#length").press("ArrowRight")
    page.fill("#prefix", MARKUP)
    expect(site.caption).to_have_text(f"{MARKUP} box 54,20,154,80")
    args = shown_command(page)
    assert (args.images, args.box, args.prefix, args.length) == ([name], [[54, 20, 154, 80]], [MARKUP], [4, 5, 7, 12])

    page.fill("#prefix", "")
    drag(page, (0.25, 0.5), (0.25, 0.5))
    expect(site.caption).to_have_text("box 10,10,90,90")
    page.click("#attributes button[name=colour]")
    expect(page.locator("#attribute")).to_have_text("colour box 10,10,90,90")
    args = shown_command(page)
    assert (args.point, args.attribute, args.detector) == ([[50, 50]], ["colour"], "owl")

    page.click("button[data-tool=brush]")
    drag(page, (0.25, 0.5), (0.75, 0.5))
    expect(site.caption).to_have_text("mask 44,44,156,56")
    with page.expect_download() as download:
        page.click("#save-mask")
    (region,), _ = as_regions(json.loads(download.value.path().read_text()), (200, 100))
    assert region.box.tolist() == [44, 44, 156, 56]
    assert shown_command(page).mask == [download.value.suggested_filename]

    page.fill("#phrase", "a dog")
    page.press("#phrase", "Enter")
    expect(site.caption).to_have_text("box 20,20,60,60")
    assert shown_command(page).text == "a dog"
    page.click("#describe")
    expect(page.locator("#found")).to_have_text(MARKUP)


def test_it_carries_on_after_the_server_has_forgotten_the_picture(site, tmp_path):
    file = picture(tmp_path / "a.png")
    site.page.set_input_files("#file", file)
    expect(site.caption).to_have_text("box 0,0,200,100")
    site.demo._uploads = uploads.Uploads()
    drag(site.page, (0.25, 0.2), (0.75, 0.8))
    expect(site.caption).to_have_text("box 50,20,150,80")
    assert site.page.input_value("#file") == ""  # so that a browser reports the same file again
    site.page.set_input_files("#file", file)
    expect(site.caption).to_have_text("box 0,0,200,100")


def test_questions_are_answered_in_order_and_once(site):
    page = site.page
    for question in ("first?", "second?"):
        page.fill("#question", question)
        page.press("#question", "Enter")
        page.press("#question", "Enter")
    page.fill("#question", "still typing")
    site.echo.may_answer.set()
    expect(page.locator("#dialogue p")).to_have_text(["first?", "answer 1", "second?", "answer 2"])
    assert [len(messages) for messages in site.echo.dialogues] == [1, 3]
    assert page.input_value("#question") == "still typing"


def test_a_failure_shows_by_its_control_in_place_of_the_old_result(site):
    site.page.set_viewport_size(PHONE)
    site.echo.failure = "It went wrong."
    drag(site.page, (0.25, 0.2), (0.75, 0.8))
    note = site.page.locator("[data-note=captions]")
    expect(note).to_have_text("It went wrong.")
    expect(note).to_be_in_viewport()
    expect(site.caption).to_be_empty()


def test_only_a_gesture_that_began_on_the_picture_draws(site):
    drag(site.page, (0.25, 0.2), (0.75, 0.8))
    expect(site.caption).to_have_text("box 150,80,450,320")
    before = site.page.inner_text("#command")
    drag(site.page, (0.5, -0.3), (0.5, 0.5))
    site.page.click("#stage", button="right")
    assert site.page.inner_text("#command") == before
    assert site.echo.captions_asked == 2


def test_the_picture_that_was_chosen_last_stays(site, tmp_path):
    page = site.page
    held = []
    page.route("**/api/images", lambda route: held.append(route), times=1)
    with page.expect_request("**/api/images"):
        page.set_input_files("#file", picture(tmp_path / "large.png", (900, 900)))
    while not held:
        page.wait_for_timeout(10)
    page.set_input_files("#file", picture(tmp_path / "small.png"))
    expect(site.caption).to_have_text("box 0,0,200,100")
    with page.expect_event("requestfinished"):
        held[0].continue_()
    page.locator("#length").press("ArrowRight")
    expect(site.caption).to_have_text("box 0,0,200,100")
    expect(page.locator("#name")).to_have_text("small.png")


def test_pictures_keep_their_shape_on_a_phone(site, tmp_path):
    site.page.set_viewport_size(PHONE)
    for width, height in ((100, 800), (800, 100)):
        site.page.set_input_files("#file", picture(tmp_path / f"{'long' * 30}.png", (width, height)))
        expect(site.caption).to_have_text(f"box 0,0,{width},{height}")
        frame = site.page.locator("#photo").bounding_box()
        assert frame["width"] / frame["height"] == pytest.approx(width / height, rel=0.02)
        assert not scrolls_sideways(site.page)


def test_a_file_over_the_limit_gets_our_message(site, tmp_path):
    (tmp_path / "huge.png").write_bytes(bytes(uploads.MAX_UPLOAD_BYTES + 1))
    site.page.set_input_files("#file", tmp_path / "huge.png")
    expect(site.page.locator("[data-note=image]")).to_have_text("huge.png is over the limit of 30 MB.")
    expect(site.caption).to_have_text("box 170,15,412,305")
