"""A small HTTP server on loopback that leaks. It prints its port."""

from http.server import BaseHTTPRequestHandler, HTTPServer

kept = []


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        kept.append(bytearray(5000))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port, flush=True)
server.serve_forever()
