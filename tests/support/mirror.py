"""A file server on loopback that can send a part of a file, and can be made to drop connections."""

import contextlib
import http.server
import io
import threading
import zipfile


def zipped(files):
    """Gives the bytes of an archive, from its entries' names and contents."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as opened:
        for name, content in files.items():
            opened.writestr(name, content)
    return archive.getvalue()


def files_under(root, pattern):
    return {str(path.relative_to(root)): path.read_bytes() for path in sorted(root.glob(pattern))}


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self._start_reply()

    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Range"]))
        self.wfile.write(self._start_reply()[: self.server.most_bytes])

    def _start_reply(self):
        content = self.server.files.get(self.path.lstrip("/"))
        if content is None:
            self.send_error(404)
            return b""
        is_same_file = self.headers["If-Range"] in (None, self.server.modified)
        sends_part = self.headers["Range"] and self.server.takes_ranges and is_same_file
        start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-")) if sends_part else 0
        self.send_response(206 if sends_part else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.send_header("Last-Modified", self.server.modified)
        self.end_headers()
        return content[start:]

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def mirror(files):
    """Serves files by name. A test may set `most_bytes` of each reply, `takes_ranges` and `modified`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files = files
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.requests = []
        server.most_bytes = None
        server.takes_ranges = True
        server.modified = "Mon, 01 Jan 2024 00:00:00 GMT"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
