"""A model hub on loopback from which no download succeeds."""

from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread


@contextmanager
def broken_hub(fault):
    """Yields a server with an `address`. Its `fault` can be changed while it runs.

    It "refuses" every request, "hangs" until `released` is set and then refuses, or "breaks off" within a file.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            if server.fault == "hangs":
                server.asked.set()
                server.released.wait()
            self.send_response(200 if server.fault == "breaks off" else 403)
            for name, value in {"X-Repo-Commit": "0" * 40, "ETag": '"1"', "Content-Length": "1000"}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.fault, server.asked, server.released = fault, Event(), Event()
        server.address = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.released.set()
            server.shutdown()
