"""Serves the demo's page and its routes, to this machine's own browser unless told otherwise."""

import contextlib
import ipaddress
import logging
import urllib.parse
from typing import Any

import flask
import waitress
from werkzeug import exceptions

from flexrel_jax.demo.routes import SAMPLES, Demo
from flexrel_jax.demo.uploads import MAX_UPLOAD_BYTES
from flexrel_jax.input_pipeline.support.errors import InputError
from flexrel_jax.llm.endpoint import NoAnswer

_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"
_MOST_BYTES_READ = 2**30  # up to here a large upload is read to its end, so that its sender gets our message


def _is_loopback(host: str | None) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host or "").is_loopback
    return host == "localhost"


def create_app(demo: Demo, host: str = "127.0.0.1") -> flask.Flask:
    """Builds the web application. `host` is the address that it will listen on."""
    app = flask.Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_UPLOAD_BYTES
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))
    app.add_url_rule("/samples/<name>", "sample", lambda name: flask.send_from_directory(SAMPLES, name))
    app.add_url_rule("/api/info", view_func=demo.info)
    for route in (demo.images, demo.caption, demo.find, demo.describe, demo.ask, demo.similar):
        app.add_url_rule(f"/api/{route.__name__}", view_func=route, methods=["POST"])

    @app.before_request
    def refuse_other_sites() -> None:
        """Stops a page elsewhere from posting to loopback, or from pointing its own name at it."""
        request = flask.request
        named_host = urllib.parse.urlsplit(request.host_url).hostname
        rebound = _is_loopback(host) and not _is_loopback(named_host)
        cross_origin = request.origin and request.origin.partition("://")[2] != request.host
        if rebound or cross_origin:
            raise exceptions.Forbidden("Requests from other sites are refused.")

    @app.after_request
    def load_nothing_from_elsewhere(response: flask.Response) -> flask.Response:
        response.headers.update({"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff"})
        return response

    too_large = {"error": f"The upload is over the limit of {MAX_UPLOAD_BYTES // 10**6} MB."}
    app.register_error_handler(NoAnswer, lambda error: ({"error": f"The language model: {error}"}, 502))
    app.register_error_handler(InputError, lambda error: ({"error": str(error)}, 400))
    app.register_error_handler(exceptions.RequestEntityTooLarge, lambda error: (too_large, 413))
    app.register_error_handler(exceptions.HTTPException, lambda error: ({"error": error.description}, error.code))
    return app


def serve(demo: Demo, host: str, port: int) -> None:
    """Serves the demo until the process is stopped, and prints its address once it is ready."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # waiting for the model is normal
    try:
        server: Any = waitress.create_server(
            create_app(demo, host), host=host, port=port, threads=8, max_request_body_size=_MOST_BYTES_READ
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error}") from error
    logging.getLogger(__name__).info("Getting the model ready")
    demo.warm_up()
    host_in_url = f"[{host}]" if ":" in host else host
    bound_port = getattr(server, "effective_port", port)  # a server on several addresses has none
    print(f"Open http://{host_in_url}:{bound_port}/", flush=True)
    server.run()
