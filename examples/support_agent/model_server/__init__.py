"""A server on this machine that speaks OpenAI's chat completions API."""

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class ModelServer(ThreadingHTTPServer):
    """`answer(request, seed)` returns a message, and the tokens that it read and wrote."""

    request_queue_size = 256

    def __init__(self, answer, port=0):
        super().__init__(("127.0.0.1", port), _Completions)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = answer
        self.asked = Counter()
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()


class _Completions(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        request = json.loads(body)
        with self.server.lock:
            # Asking again draws another sample, as with a hosted model.
            self.server.asked[body] += 1
            seed = f"{request['messages']} {self.server.asked[body]}"
            message, read, written = self.server.answer(request, seed)
        ending = "tool_calls" if "tool_calls" in message else "stop"
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": ending}
        usage = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        }
        head = {"id": "answer", "object": "chat.completion", "created": 0}
        answer = head | {"model": request["model"], "choices": [choice], "usage": usage}
        content = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
