import io
import json
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from etils import epath
from PIL import ExifTags, Image

from flexrel_jax.demo import routes, server, uploads
from flexrel_jax.inference.search_index import SearchIndex
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.browser import serving


@pytest.fixture
def app(model, tiny_owl, scenes, tmp_path):
    index = SearchIndex(epath.Path(tmp_path / "index"), model.fingerprint, create=True)
    index.update(model, [str(path) for path in scenes.iterdir()], SkipReport())
    return server.create_app(routes.Demo(model, str(tiny_owl), index, llm=None))


@pytest.fixture
def url(app):
    with serving(app) as address:
        yield address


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
    Image.new("1", (15_000, 15_000)).save(huge, "PNG")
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
    assert "over the limit of 64,000,000 pixels" in refusals[1][0].json["error"]


def test_a_picture_that_is_in_the_index_is_searched_as_the_command_does(app, flexrel, trained_run, scenes, tmp_path):
    client = app.test_client()
    image = client.post("/api/images", data=(scenes / "00.png").read_bytes()).json["image"]
    matches = client.post("/api/similar", json={"image": image}).json["matches"]
    query = ["--index", tmp_path / "index", "--image", scenes / "00.png", "--top=8", "--json"]
    expected = json.loads(flexrel("search", trained_run, *query).out)
    assert [match["name"] for match in matches] == [epath.Path(match["image"]).name for match in expected]


@pytest.mark.quick
@pytest.mark.parametrize("file_format", ["JPEG", "PNG"])
def test_a_large_upload_is_kept_small_and_upright(file_format):
    (turned := Image.Exif())[ExifTags.Base.Orientation] = 6
    stored = Image.new("RGB", (4000, 2000), "white")
    stored.paste("black", (0, 0, 2000, 2000))
    stored.save(file := io.BytesIO(), file_format, exif=turned)
    upload = uploads.Uploads().add(file.getvalue())
    assert (upload.size, upload.image.size) == ((2000, 4000), (800, 1600))
    assert upload.image.getpixel((400, 100)) == (0, 0, 0)
    assert upload.regions([0, 0, 1000, 1000])[0].box.tolist() == [0, 0, 400, 400]
