"""A server on loopback that takes notifications, as Slack and Discord do."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.lab.support import in_background

TOKEN = "T0AAAAAAA/B0BBBBBBB/x7Kq2mZp9RtLw4Vn8cYd3HsF"


@contextmanager
def webhook(*answers):
    """Gives its URL and the bodies that it has taken. `answers` are its first statuses."""
    taken, statuses = [], iter(answers)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            fits = self.headers["Content-Type"] == "application/json" and TOKEN in self.path
            status = next(statuses, 204) if fits and len(body["content"]) <= 2000 else 400
            taken.extend([body] * (status == 204))
            self.send_response(status)
            self.send_header("Location", "/")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        in_background(server.serve_forever, 0.02)
        yield f"http://127.0.0.1:{server.server_port}/services/{TOKEN}", taken
        server.shutdown()
