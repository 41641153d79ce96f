"""An S3 server on this machine, whose answers a test can take over."""

import logging
import threading
import uuid
from contextlib import contextmanager

import fsspec
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

SECRET = "dummy-secret"
EXPIRED, THROTTLED = ("403 Forbidden", "ExpiredToken"), ("503 Slow Down", "SlowDown")


class Server:
    """`answer(method, path)` may give a status and an error's code in place of the real answer."""

    def __init__(self, host):
        self.answer, self.sent, self._app = (
            lambda method, path: None,
            0,
            DomainDispatcherApplication(create_backend_app),
        )
        self.http = make_server(host, 0, self._serve, threaded=True)
        self.options = {"endpoint_url": f"http://{host}:{self.http.port}", "key": "dummy-key", "secret": SECRET}
        self.url = f"s3://bucket-{uuid.uuid4().hex}"
        # As another process would see it, and not subject to `answer`
        self.other_options = self.options | {"key": "other-key"}
        self.other = fsspec.filesystem("s3", **self.other_options, use_listings_cache=False)

    def _serve(self, request, start):
        is_other = "other-key" in request.get("HTTP_AUTHORIZATION", "")
        if not is_other and (
            failure := self.answer(request["REQUEST_METHOD"], f"{request['PATH_INFO']}?{request['QUERY_STRING']}")
        ):
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            start(failure[0], [("Content-Type", "application/xml")])
            return [f"<Error><Code>{failure[1]}</Code><Message>{failure[1]}</Message></Error>".encode()]
        body = list(self._app(request, start))
        self.sent += sum(map(len, body))
        return body


@contextmanager
def serving(host="127.0.0.1"):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server(host)
    threading.Thread(target=server.http.serve_forever, args=[0.01], daemon=True).start()
    try:
        server.other.mkdir(server.url)
        yield server
    finally:
        server.http.shutdown()
