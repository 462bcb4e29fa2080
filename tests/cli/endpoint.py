"""A scripted OpenAI-compatible endpoint on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.headers, request))
        question = request["messages"][-1]["content"]
        self.send_response(401 if question == "refuse" else 200)
        self.end_headers()
        if question == "refuse":
            error = {"error": {"message": f"bad {self.headers['Authorization']}"}}
            self.wfile.write(json.dumps(error).encode())
            return
        if question == "html":
            self.wfile.write(b"<html>Not an API</html>")
            return
        seen = f"{len(request['messages'])} seen; "
        for text in ("\ud83d", "\ude00", "\ud83d") if question == "halves" else (seen, question):
            self.send({"delta": {"content": text}})
        if question != "break off":
            self.send({"delta": {}, "finish_reason": "stop"})
            self.wfile.write(b"data: [DONE]\n\n")

    def send(self, choice):
        self.wfile.write(b"data: %s\n\n" % json.dumps({"choices": [choice]}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """Gives the base URL, and the list of the headers and bodies received."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", server.requests
        finally:
            server.shutdown()
