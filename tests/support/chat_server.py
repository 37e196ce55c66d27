"""An OpenAI-compatible server on loopback, whose replies a test chooses."""

import contextlib
import http.server
import json
import threading
import time

HANG = object()
DRIP = object()


class CutShort(str):
    """A reply that the token limit ended."""


def text_of(request):
    """Gives the text of a request's last message, without any images."""
    content = request["messages"][-1]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


@contextlib.contextmanager
def chat_server(reply):
    """Runs the server, and yields it with its `url`, its command-line `flags` and the `requests` that it has had.

    `reply(request)` gives a text, an HTTP status, raw bytes, None for no content, a list of content parts,
    HANG, or DRIP for a reply that arrives a byte at a time.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                server.requests.append(request)
                answer = reply(request)
            if answer is HANG:
                time.sleep(1)
            elif answer is DRIP:
                self.drip()
            elif isinstance(answer, bytes):
                self.respond(200, answer)
            elif isinstance(answer, int):  # it echoes the key, which the client must not pass on
                error = {"error": {"message": f"no, {self.headers['Authorization']}"}}
                self.respond(answer, json.dumps(error).encode())
            else:
                reason = "length" if isinstance(answer, CutShort) else "stop"
                completion = {"choices": [{"message": {"content": answer}, "finish_reason": reason}]}
                self.respond(200, json.dumps(completion).encode())

        def drip(self):
            self.send_response(200)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for _ in range(200):
                    self.wfile.write(b" ")
                    time.sleep(0.05)
                self.wfile.write(json.dumps({"choices": [{"message": {"content": "1"}}]}).encode())

        def respond(self, status, body):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(body))
            self.send_header("retry-after-ms", 1)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    lock = threading.Lock()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.flags = ["--endpoint", server.url, "--llm=mock"]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
