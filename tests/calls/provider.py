"""A server on loopback that speaks the providers' APIs, and counts what it is sent."""

import base64
import gzip
import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "made-up-key-0123456789"
READ, WRITTEN = 1000, 100
TOOL_CALL = {"name": "find_order", "arguments": {"id": 7}}
_ARGUMENTS = json.dumps(TOOL_CALL["arguments"])


class Provider(ThreadingHTTPServer):
    """Each answer is "answer N" and a tool call, so that no two calls get the same."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.lock = threading.Lock()
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.requests = []
        self.faults = []  # for the next calls: a status, "cut" or "error event"
        self.before = lambda body: None
        self.between_pieces = lambda: None
        self.say = lambda number, body: f"answer {number}"
        self.compresses = False

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        with server.lock:
            server.requests.append((self.path, body, dict(self.headers)))
            number = len(server.requests)
            fault = server.faults.pop(0) if server.faults else None
        server.before(body)
        if isinstance(fault, int):
            return self._whole({"error": {"message": "no"}}, fault)
        path = self.path.partition("?")[0]
        build = next(build for part, build in _APIS if part in path)
        whole, events = build(server.say(number, body), body)
        if not (body.get("stream") or "stream" in path):
            return self._whole(whole, 200)
        if fault:
            events = events[:2] + ([] if fault == "cut" else [{"error": {"message": "overloaded"}}])
        if "/model/" in path:
            return self._stream("application/vnd.amazon.eventstream", map(_aws_frame, events))
        if "/api/" in path:
            return self._stream("application/x-ndjson", (f"{json.dumps(e)}\n" for e in events))
        return self._stream("text/event-stream", map(_server_sent, events))

    def _whole(self, answer, status):
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("retry-after-ms", "1")
        if self.server.compresses:
            content = gzip.compress(content)
            self.send_header("content-encoding", "gzip")
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _stream(self, kind, pieces):
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for number, piece in enumerate(pieces):
            content = piece.encode() if isinstance(piece, str) else piece
            self.wfile.write(b"%x\r\n%s\r\n" % (len(content), content))
            if b"answer " in content and number < 5:
                self.server.between_pieces()
        self.wfile.write(b"0\r\n\r\n")


def _server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _aws_frame(event):
    if "type" in event:
        event = {"chunk": {"bytes": base64.b64encode(json.dumps(event).encode()).decode()}}
    ((kind, payload),) = event.items()
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name, 7, len(value), value)
        for name, value in [(b":event-type", kind.encode()), (b":message-type", b"event")]
    )
    content = json.dumps(payload).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(content), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + content
    return frame + struct.pack(">I", zlib.crc32(frame))


def _halves(text):
    return text[:7], text[7:]


def _chat(text, body):
    head = {"id": "c", "created": 1, "model": body["model"]}
    usage = {"prompt_tokens": READ, "completion_tokens": WRITTEN, "total_tokens": READ + WRITTEN}
    call = {"id": "t", "type": "function", "function": TOOL_CALL | {"arguments": _ARGUMENTS}}
    calls = [call] if body.get("tools") else None
    message = {"role": "assistant", "content": text, "tool_calls": calls}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    deltas = [{"role": "assistant", "content": half} for half in _halves(text)]
    if calls:
        first, second = _halves(_ARGUMENTS)
        opening = call | {"index": 0, "function": TOOL_CALL | {"arguments": first}}
        deltas += [
            {"tool_calls": [opening]},
            {"tool_calls": [{"index": 0, "function": {"arguments": second}}]},
        ]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    if body.get("stream_options", {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    whole = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    return whole, [*(head | {"object": "chat.completion.chunk"} | c for c in chunks), "[DONE]"]


def _responses(text, body):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    output = [{"type": "message", "id": "m", "role": "assistant", "content": content}]
    if body.get("tools"):
        output.append(
            TOOL_CALL | {"type": "function_call", "call_id": "t", "arguments": _ARGUMENTS}
        )
    usage = {"input_tokens": READ, "output_tokens": WRITTEN, "total_tokens": READ + WRITTEN}
    head = {"id": "r", "object": "response", "created_at": 1, "model": body["model"], "error": None}
    whole = head | {"status": "completed", "output": output, "usage": usage}
    return whole, [
        {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
        *({"type": "response.output_text.delta", "delta": half} for half in _halves(text)),
        {"type": "response.completed", "response": whole},
    ]


def _anthropic(text, body):
    head = {"id": "m", "type": "message", "role": "assistant"}
    head["model"] = body.get("model", "claude-haiku-4-5")
    call = {"type": "tool_use", "id": "t", "name": TOOL_CALL["name"], "input": {}}
    blocks = [({"type": "text", "text": ""}, "text_delta", "text", text)]
    content = [{"type": "text", "text": text}]
    if body.get("tools"):
        blocks.append((call, "input_json_delta", "partial_json", _ARGUMENTS))
        content.append(call | {"input": TOOL_CALL["arguments"]})
    opening = head | {"content": [], "usage": {"input_tokens": READ, "output_tokens": 1}}
    events = [{"type": "message_start", "message": opening}]
    for index, (block, kind, name, value) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        for half in _halves(value):
            delta = {"type": kind, name: half}
            events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    ending = {"stop_reason": "end_turn"}
    events.append({"type": "message_delta", "delta": ending, "usage": {"output_tokens": WRITTEN}})
    usage = {"input_tokens": READ, "output_tokens": WRITTEN}
    return head | ending | {"content": content, "usage": usage}, [*events, {"type": "message_stop"}]


def _gemini(text, body):
    call = {"functionCall": {"name": TOOL_CALL["name"], "args": TOOL_CALL["arguments"]}}
    calls = [call] if body.get("tools") else []

    def answer(parts, written, **ending):
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, **ending}],
            "usageMetadata": {"promptTokenCount": READ, "candidatesTokenCount": written},
            "modelVersion": "gemini-2.5-flash",
        }

    first, second = _halves(text)
    return answer([{"text": text}, *calls], WRITTEN, finishReason="STOP"), [
        answer([{"text": first}], 1),
        answer([{"text": second}, *calls], WRITTEN, finishReason="STOP"),
    ]


def _converse(text, body):
    usage = {"inputTokens": READ, "outputTokens": WRITTEN, "totalTokens": READ + WRITTEN}
    call = {"toolUseId": "t", "name": TOOL_CALL["name"]}
    content = [{"text": text}, {"toolUse": call | {"input": TOOL_CALL["arguments"]}}]
    return {"output": {"message": {"role": "assistant", "content": content}}, "usage": usage}, [
        {"messageStart": {"role": "assistant"}},
        *(
            {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": half}}}
            for half in _halves(text)
        ),
        {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": call}}},
        {
            "contentBlockDelta": {
                "contentBlockIndex": 1,
                "delta": {"toolUse": {"input": _ARGUMENTS}},
            }
        },
        {"messageStop": {"stopReason": "end_turn"}},
        {"metadata": {"usage": usage}},
    ]


def _ollama(text, body):
    def answer(content, **fields):
        message = {"role": "assistant", "content": content}
        return {"model": body["model"], "message": message, "done": False} | fields

    ending = {"done": True, "prompt_eval_count": READ, "eval_count": WRITTEN}
    return answer(text, **ending), [*map(answer, _halves(text)), answer("", **ending)]


def _embeddings(text, body):
    usage = {"prompt_tokens": READ, "total_tokens": READ}
    data = [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25]}]
    return {"object": "list", "model": body["model"], "data": data, "usage": usage}, []


_APIS = [
    ("/chat/completions", _chat),
    ("/responses", _responses),
    ("/messages", _anthropic),
    ("/invoke", _anthropic),
    ("enerateContent", _gemini),
    ("/converse", _converse),
    ("/api/chat", _ollama),
    ("/embeddings", _embeddings),
]


def chat(provider, text="hello", *, headers=None, timeout=5, **fields):
    """What httpx2 needs for a chat completion."""
    return {
        "method": "POST",
        "url": f"{provider.url}/v1/chat/completions",
        "json": {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}], **fields},
        "headers": {"authorization": f"Bearer {KEY}", **(headers or {})},
        "timeout": timeout,
    }


def said(response):
    return response.raise_for_status().json()["choices"][0]["message"]["content"]
