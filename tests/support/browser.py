"""A browser, and a server on loopback for it to talk to."""

import contextlib
import os
import shutil
import threading

from playwright.sync_api import expect, sync_playwright
from werkzeug.serving import make_server

from tests.support.commands import unavailable

PHONE = {"width": 320, "height": 640}


@contextlib.contextmanager
def serving(app):
    running = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{running.port}"
    finally:
        running.shutdown()


@contextlib.contextmanager
def chromium():
    program = shutil.which(os.environ.get("FLEXREL_TEST_BROWSER", "chromium"))
    if not program:
        unavailable("chromium is not on the PATH; set FLEXREL_TEST_BROWSER")
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


def scrolls_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
