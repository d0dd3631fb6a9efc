"""Small stand-ins for YFCC100M: its rows, its image tree, and a server for it on loopback."""

import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from dlwl_d2.mining.download import image_path
from dlwl_d2.mining.metadata import COLUMNS, image_key


def url_of(photo_id):
    return f"http://farm1.staticflickr.com/1/{photo_id}_0a1b2c3d4e.jpg"


def key_of(photo_id):
    return image_key(url_of(photo_id).encode())


def path_of(photo_id):
    return image_path(key_of(photo_id))


def row(photo_id, tags, **more):
    cells = {
        "photoid": str(photo_id),
        "unickname": f"user+{photo_id}",
        "usertags": tags,
        "pageurl": f"http://www.flickr.com/photos/1@N00/{photo_id}/",
        "downloadurl": url_of(photo_id),
        "licensename": "Attribution License",
        "licenseurl": "http://creativecommons.org/licenses/by/2.0/",
        "marker": "0",
        **more,
    }
    return "\t".join(cells.get(name, "") for name in COLUMNS[23]) + "\n"


@contextmanager
def serve(answer):
    """A server's address and its requests by path. `answer(path, nth)` gives the status, the
    headers and the body, which may be an iterator."""
    requests, lock = Counter(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with lock:
                requests[path := self.path.lstrip("/")] += 1
            status, headers, body = answer(path, requests[path])
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            try:
                for part in [body] if isinstance(body, bytes) else body:
                    self.wfile.write(part)
            except ConnectionError:
                pass

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
