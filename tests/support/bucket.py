"""A plain Cloud Storage bucket on loopback, as far as gcsfs and TensorStore use its JSON API.

Like a real one it has objects and no folders. It lists every request, and can refuse or hold some.
"""

import datetime
import email
import itertools
import json
import logging
import os
import re
import threading
from typing import NamedTuple

import flask
from werkzeug.routing import PathConverter
from werkzeug.serving import make_server

URL = "gs://bucket"
_PAGE = 1000


class _Object(NamedTuple):
    content: bytes
    generation: int
    updated: str


class Bucket:
    """Serves for the length of a `with` block."""

    def __init__(self):
        self.objects = {}
        self.requests = []  # the method and the object's name, or the path if it names none
        self.refuse = lambda method, name: None  # gives a status to answer with
        self.before_write = lambda name: None
        self._generations = itertools.count(1)
        self._uploads = {}
        self._lock = threading.Lock()
        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._server = make_server("127.0.0.1", 0, self._app(), threaded=True)
        self.address = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()

    def environment(self):
        """Points every client here, and keeps each from looking for credentials anywhere."""
        return {
            "STORAGE_EMULATOR_HOST": self.address,
            "FSSPEC_GCS_TOKEN": "anon",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",  # it would use gRPC, at Google's own address
            "TENSORSTORE_GCS_HTTP_URL": self.address,
            "TENSORSTORE_GCS_HTTP_VERSION": "v1",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            # Orbax asks Google what kind of bucket it is, unless it finds no credentials.
            "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
            "NO_GCE_CHECK": "true",
            "no_proxy": "127.0.0.1",
        }

    def put(self, name, content):
        updated = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        self.objects[name] = _Object(content, next(self._generations), updated)

    def put_folder(self, prefix, folder):
        for path in folder.rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder)}", path.read_bytes())

    def _app(self):
        app = flask.Flask(__name__)
        app.url_map.merge_slashes = False
        app.url_map.converters["path"] = type("AnyName", (PathConverter,), {"regex": ".+", "part_isolating": False})
        app.before_request(self._note_request)
        app.get("/storage/v1/b/bucket", endpoint="bucket")(lambda: {"kind": "storage#bucket", "name": "bucket"})
        app.get("/storage/v1/b/bucket/o")(self._list)
        app.get("/storage/v1/b/bucket/o/<path:name>")(self._read)
        app.get("/download/storage/v1/b/bucket/o/<path:name>")(self._read)
        app.delete("/storage/v1/b/bucket/o/<path:name>")(self._delete)
        app.route("/upload/storage/v1/b/bucket/o", methods=["POST", "PUT"])(self._upload)
        return app

    def _note_request(self):
        request = flask.request
        name = (request.view_args or {}).get("name", request.path)
        self.requests.append((request.method, name))
        if status := self.refuse(request.method, name):
            return {"error": {"code": status, "message": "The caller has no access."}}, status
        return None

    def _describe(self, name, stored):
        return {
            "kind": "storage#object",
            "bucket": "bucket",
            "name": name,
            "size": str(len(stored.content)),
            "generation": str(stored.generation),
            "metageneration": "1",
            "updated": stored.updated,
            "timeCreated": stored.updated,
        }

    def _list(self):
        query = flask.request.args
        prefix = query.get("prefix", "")
        entries = {}
        for name, stored in sorted(self.objects.copy().items()):
            if name.startswith(prefix) and query.get("startOffset", "") <= name < query.get("endOffset", "\U0010ffff"):
                folder, slash, _ = name.removeprefix(prefix).partition("/")
                if slash and query.get("delimiter"):
                    entries[f"{prefix}{folder}/"] = None
                else:
                    entries[name] = self._describe(name, stored)
        start = int(query.get("pageToken", 0))
        stop = start + min(int(query.get("maxResults", _PAGE)), _PAGE)
        page = list(entries.items())[start:stop]
        listing = {
            "kind": "storage#objects",
            "items": [item for _, item in page if item],
            "prefixes": [name for name, item in page if not item],
            "nextPageToken": stop < len(entries) and str(stop),
        }
        return {key: value for key, value in listing.items() if value}

    def _check_generation(self, name):
        generation = str(self.objects[name].generation if name in self.objects else 0)
        if flask.request.args.get("ifGenerationMatch", generation) != generation:
            flask.abort(412)
        if flask.request.args.get("ifGenerationNotMatch") == generation:
            flask.abort(flask.Response(status=304))

    def _read(self, name):
        stored = self.objects.get(name) or flask.abort(404)
        self._check_generation(name)
        if flask.request.args.get("alt") != "media":
            return self._describe(name, stored)
        response = flask.Response(stored.content, headers={"x-goog-generation": stored.generation})
        return response.make_conditional(flask.request, accept_ranges=True, complete_length=len(stored.content))

    def _delete(self, name):
        with self._lock:
            self._check_generation(name)
            return ("", 204) if self.objects.pop(name, None) else flask.abort(404)

    def _upload(self):
        request = flask.request
        if "upload_id" in request.args:
            return self._continue_upload(request.args["upload_id"])
        if request.args["uploadType"] == "media":
            return self._write(request.args["name"], request.get_data())
        if request.args["uploadType"] == "multipart":
            header = f"Content-Type: {request.content_type}\r\n\r\n".encode()
            description, content = email.message_from_bytes(header + request.get_data()).get_payload()
            return self._write(json.loads(description.get_payload())["name"], content.get_payload(decode=True))
        upload = str(next(self._generations))
        self._uploads[upload] = (request.args.get("name") or request.get_json(force=True)["name"], bytearray())
        return "", 200, {"Location": f"{request.base_url}?uploadType=resumable&upload_id={upload}"}

    def _continue_upload(self, upload):
        name, content = self._uploads[upload]
        content += flask.request.get_data()
        if re.search(r"/\*$", flask.request.headers["Content-Range"]):
            return "", 308, {"Range": f"bytes=0-{len(content) - 1}"}
        return self._write(name, bytes(content))

    def _write(self, name, content):
        self.before_write(name)
        with self._lock:
            self._check_generation(name)
            self.put(name, content)
            return self._describe(name, self.objects[name])
