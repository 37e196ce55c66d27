"""An OpenAI-compatible server on loopback, whose replies a test chooses."""

import contextlib
import http.server
import json
import threading
import time

HANG = object()


def text_of(request):
    content = request["messages"][-1]["content"]
    return content if isinstance(content, str) else content[-1]["text"]


@contextlib.contextmanager
def chat_server(reply):
    """`reply(request)` gives a text, an HTTP status, raw bytes, None for no content, or HANG. Yields the server."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            with lock:
                server.requests.append(request)
                answer = reply(request)
            if answer is HANG:
                return time.sleep(1)
            if isinstance(answer, int):
                content = {"error": {"message": f"no, {self.headers['Authorization']}"}}
            else:
                content = {"choices": [{"message": {"content": answer}}]}
            body = answer if isinstance(answer, bytes) else json.dumps(content).encode()
            self.send_response(answer if isinstance(answer, int) else 200)
            for name, value in {
                "Content-Type": "application/json",
                "Content-Length": len(body),
                "retry-after-ms": 1,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    lock = threading.Lock()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        server.flags = ["--endpoint", server.url, "--llm=mock"]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
