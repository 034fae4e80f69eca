"""A web server on loopback whose faults a test chooses."""

import http.server
import re
import threading
import time
import zlib


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def answer(self, status, body, headers=(), sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:sent])

    def do_GET(self):
        server, data = self.server, self.server.objects.get(self.path)
        if self.path in server.moved:
            return self.answer(302, b"", {"Location": server.moved[self.path]})
        start, last = map(int, re.findall(r"\d+", self.headers.get("Range", "0-0")))
        fault = server.fault(start, last + 1)
        if isinstance(fault, tuple):
            return self.answer(fault[0], b"", fault[1])
        if data is None or isinstance(fault, int):
            # Real stores quote the request in their answer.
            return self.answer(fault or 404, f"{self.path} {self.headers}".encode())
        headers = {"ETag": f'"{zlib.crc32(data[-4096:])}"', "Last-Modified": "Fri, 01 Jan 2021 00:00:00 GMT"}
        if fault == "no ranges":
            return self.answer(200, data, headers)
        body = data[start : last + 1]
        server.served.append((start, start + len(body)))
        headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(data)}"
        if fault == "slow":
            self.answer(206, body, headers, 0)
            for at in range(0, len(body), step := len(body) // 8 + 1):
                time.sleep(0.25)
                self.wfile.write(body[at : at + step])
            return None
        self.close_connection = fault == "drop"
        return self.answer(206, body, headers, len(body) // 2 if fault == "drop" else None)


class WebServer(http.server.ThreadingHTTPServer):
    """`fault(start, stop)` gives None, a status, a status with its headers, "drop", "slow" or "no ranges"."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.objects, self.moved, self.served, self.fault = {}, {}, [], lambda start, stop: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """A client may leave in the middle of an answer."""
