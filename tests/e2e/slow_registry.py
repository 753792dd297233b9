"""Runs inside a contained cluster: a registry with one image, whose download takes the given number of seconds.

It prints the image's name, and ends with its stdin. The node has the layers already, so only a manifest is sent.
"""

import hashlib
import json
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from tests.e2e.host import run
from tests.e2e.node import PAUSE_IMAGE


def new_manifest():
    ctr = ("ctr", "--namespace=k8s.io")
    _, row = run(*ctr, "images", "list", f"name==docker.io/library/{PAUSE_IMAGE}").splitlines()
    manifest = json.loads(run(*ctr, "content", "get", row.split()[2]))
    return manifest | {"annotations": {"unique": str(uuid.uuid4())}}


def main(seconds):
    manifest = new_manifest()
    body = json.dumps(manifest).encode()

    class Registry(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Type", manifest["mediaType"])
            self.send_header("Content-Length", len(body))
            self.send_header("Docker-Content-Digest", f"sha256:{hashlib.sha256(body).hexdigest()}")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            for byte in body:
                time.sleep(seconds / len(body))
                self.wfile.write(bytes([byte]))

    server = ThreadingHTTPServer(("127.0.0.1", 0), Registry)
    Thread(target=server.serve_forever, daemon=True).start()
    print(f"127.0.0.1:{server.server_port}/slow:latest", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(int(sys.argv[1]))
