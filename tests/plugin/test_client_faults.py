"""How clients' exceptions are classed. The real packages raise them, against loopback."""

import asyncio
import http.server
import json
import struct
import threading
import time
import urllib.error
import urllib.request
import zlib
from email.utils import formatdate

import httpx2
import pytest

from pytest_convergence.plugin.execute.faults import (
    is_out_of_quota,
    is_timeout,
    is_transient,
    retry_after,
)

MESSAGES = [{"role": "user", "content": "Hello"}]
PATIENCE = 0.1  # of a client whose server stalls
STALL = {"stall": "before"}


def error(status, code, message="No.", **headers):
    body = {"error": {"type": code, "code": code, "message": message}}
    return {"status": status, "body": json.dumps(body).encode(), "headers": headers}


def in_stream(kind):
    data = json.dumps({"type": "error", "error": {"type": kind, "message": "No."}})
    body = f"event: error\ndata: {data}\n\n".encode()
    return {"body": body, "headers": {"content-type": "text/event-stream"}}


def aws_event(kind):
    pairs = {":message-type": "exception", ":exception-type": kind}.items()
    headers = b"".join(
        bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode() for k, v in pairs
    )
    message = struct.pack(">II", 18 + len(headers), len(headers))
    message += struct.pack(">I", zlib.crc32(message)) + headers + b"{}"
    return {"body": message + struct.pack(">I", zlib.crc32(message))}


QUOTA = error(429, "insufficient_quota")
TOO_LARGE = error(429, "rate_limit_exceeded", "Request too large for the model")
RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7s"}
GEMINI_BUSY = {
    "status": 429,
    "body": json.dumps({"error": {"code": 429, "details": [RETRY_INFO]}}).encode(),
}


@pytest.fixture(scope="module")
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            reply, self.close_connection = served.reply, True
            if reply.get("stall") != "before":
                self.send_response(reply.get("status", 200))
                fixed = {"transfer-encoding": "chunked", "connection": "close"}
                for pair in (reply.get("headers", {}) | fixed).items():
                    self.send_header(*pair)
                self.end_headers()
            if body := reply.get("body"):
                self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body))
            if "stall" in reply:
                over.wait()

        def log_message(self, *_):
            pass

    over = threading.Event()
    served = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=served.serve_forever, args=[0.01]).start()
    yield served
    over.set()
    served.shutdown()
    served.server_close()


def openai(url, seconds, stream=False):
    client = pytest.importorskip("openai").OpenAI(base_url=url, api_key="x", max_retries=0)
    list(client.chat.completions.create(model="m", messages=MESSAGES, stream=stream))


def openai_stream(url, seconds):
    openai(url, seconds, stream=True)


def anthropic(url, seconds):
    client = pytest.importorskip("anthropic").Anthropic(base_url=url, api_key="x", max_retries=0)
    list(client.messages.create(model="m", max_tokens=1, messages=MESSAGES, stream=True))


def bedrock(url, seconds):
    boto3, config = pytest.importorskip("boto3"), pytest.importorskip("botocore.config")
    client = boto3.client(
        "bedrock-runtime",
        "us-east-1",
        endpoint_url=url,
        aws_access_key_id="x",
        aws_secret_access_key="x",
        config=config.Config(read_timeout=seconds, retries={"total_max_attempts": 1}),
    )
    list(client.converse_stream(modelId="m", messages=[])["stream"])


def gemini(url, seconds):
    options = {"base_url": url, "timeout": int(1000 * seconds)}
    client = pytest.importorskip("google.genai").Client(api_key="x", http_options=options)

    async def ask():
        async with client.aio as models:
            await models.models.generate_content(model="m", contents="Hello")

    asyncio.run(ask())


def litellm(url, seconds, **more):
    options = {"api_base": url, "api_key": "x", "max_retries": 0, "timeout": seconds}
    pytest.importorskip("litellm").completion("openai/m", MESSAGES, **options, **more)


def litellm_malformed(url, seconds):
    litellm(url, seconds, temperature=object())


def requests(url, seconds):
    package, urllib3 = pytest.importorskip("requests"), pytest.importorskip("urllib3")
    retry = urllib3.Retry(1, status_forcelist=[503], allowed_methods=None)
    with package.Session() as session:
        session.mount("http://", package.adapters.HTTPAdapter(max_retries=retry))
        session.post(url, timeout=seconds)


def aiohttp(url, seconds):
    package = pytest.importorskip("aiohttp")

    async def ask():
        async with package.ClientSession(timeout=package.ClientTimeout(seconds)) as session:
            await session.post(url)

    asyncio.run(ask())


def standard_library(url, seconds):
    urllib.request.urlopen(url, b"", seconds)


def own_deadline(url, seconds):
    asyncio.run(asyncio.wait_for(asyncio.sleep(9), 0))


def kind_of(error):
    if is_out_of_quota(error):
        return "stops"
    if not is_transient(error):
        return "error"
    return "timeout" if is_timeout(error) else retry_after(error) or "retried"


@pytest.mark.parametrize(
    ("client", "reply", "kind"),
    [
        (anthropic, in_stream("overloaded_error"), "retried"),
        (anthropic, in_stream("invalid_request_error"), "error"),
        (anthropic, error(400, "invalid_request_error", "Your credit balance is too low"), "stops"),
        (openai_stream, in_stream("server_error"), "retried"),
        (openai, error(429, "rate_limit_exceeded"), "retried"),
        (openai, TOO_LARGE, "error"),
        (openai, QUOTA, "stops"),
        (bedrock, aws_event("throttlingException"), "retried"),
        (bedrock, aws_event("validationException"), "error"),
        (bedrock, {}, "retried"),
        (bedrock, {"stall": "within"}, "timeout"),
        (bedrock, error(400, "", **{"x-amzn-errortype": "ThrottlingException"}), "retried"),
        (gemini, STALL, "timeout"),
        (gemini, GEMINI_BUSY, 7),
        (litellm, STALL, "timeout"),
        (litellm, {}, "retried"),
        (litellm, error(500, "oops"), "retried"),
        (litellm, error(429, "busy", **{"retry-after": "7"}), 7),
        (litellm, TOO_LARGE, "error"),
        (litellm, QUOTA, "stops"),
        (litellm_malformed, {}, "error"),
        (requests, error(503, "busy"), "retried"),
        (requests, {"stall": "within"}, "timeout"),
        (aiohttp, STALL, "timeout"),
        (standard_library, STALL, "timeout"),
        (own_deadline, {}, "error"),
    ],
)
@pytest.mark.xdist_group("clients")
def test_the_real_packages_faults(server, monkeypatch, client, reply, kind):
    monkeypatch.setenv("no_proxy", "*")
    server.reply = reply
    with pytest.raises(Exception) as raised:
        client(f"http://127.0.0.1:{server.server_port}", PATIENCE if "stall" in reply else 30)
    assert kind_of(raised.value) == kind


def error_named(name, **attributes):
    return type(name, (Exception,), attributes)()


def raised_from(cause):
    error = RuntimeError("wrapped")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (httpx2.ConnectError("refused"), "retried"),
        (httpx2.ReadTimeout("slow"), "timeout"),
        (httpx2.UnsupportedProtocol("typo"), "error"),
        (urllib.error.URLError(ConnectionRefusedError()), "retried"),
        (urllib.error.HTTPError("", 502, "", None, None), "retried"),
        (urllib.error.HTTPError("", 404, "", None, None), "error"),
        (error_named("APIConnectionError"), "retried"),
        (error_named("APIStatusError", status_code=529), "retried"),
        (error_named("APIStatusError", status_code=402), "stops"),
        (error_named("BadRequestError", status_code=400), "error"),
        (error_named("ClientResponseError", status=429), "retried"),
        (error_named("ResourceExhausted", code=429), "retried"),
        (raised_from(ConnectionResetError()), "retried"),
        (TimeoutError(), "error"),
        (ValueError("429 insufficient_quota"), "error"),
    ],
    ids=repr,
)
def test_other_clients_are_known_by_name_and_attribute(error, kind):
    assert kind_of(error) == kind


def test_every_form_of_retry_after_is_read():
    def asked(headers):
        return retry_after(error_named("Busy", response=httpx2.Response(429, headers=headers)))

    assert asked({"retry-after-ms": "250", "Retry-After": "1"}) == 0.25
    assert asked({"Retry-After": formatdate(time.time() + 30)}) == pytest.approx(30, abs=5)
    assert [asked({"Retry-After": text}) for text in ("7", "-1", "soon")] == [7, 0, None]
