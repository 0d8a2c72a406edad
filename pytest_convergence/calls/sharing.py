"""Which requests one answer may serve. When in doubt, a request is sent."""

from __future__ import annotations

import hashlib
import re
from typing import Any

from pytest_convergence.calls.request import Request
from pytest_convergence.model.settings import Settings

# Hosts that serve the provider's models, and never a customer's own code.
_PROVIDERS = re.compile(
    r"""
    (\w+\.)?api\.openai\.com | api\.anthropic\.com
    | generativelanguage\.googleapis\.com | ([\w-]+-)?aiplatform\.googleapis\.com
    | bedrock-runtime\.[\w-]+\.amazonaws\.com
    | [\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com
    | api\.(cerebras|cohere|fireworks|mistral|moonshot|together|x|z)\.ai
    | api\.(cohere|deepinfra|deepseek|groq|voyageai)\.com | api\.together\.xyz
    | openrouter\.ai | router\.huggingface\.co
    """,
    re.VERBOSE,
)
_VOLATILE_HEADERS = re.compile(
    r"""
    accept-encoding | connection | content-length | date | idempotency-key
    | x-stainless-retry-count | x-(client-|ms-client-)?request-id
    | traceparent | tracestate | sentry-trace | b3 | x-b3-.* | x-datadog-.* | x-amzn-trace-id
    | amz-sdk-invocation-id | amz-sdk-request | x-amz-date | x-amz-security-token
    """,
    re.VERBOSE,
)
# The parts of a header that differ between two processes of one user.
_VOLATILE_PARTS = {
    "authorization": re.compile(r"(?<=^AWS4-HMAC-SHA256).*|(?<=^Bearer ya29\.).*"),
    "cookie": re.compile(r"(__cf_bm|_cfuvid)=[^;]*(; )?"),  # set by Cloudflare
    "user-agent": re.compile(r" m/[\w,+-]+"),  # botocore's features, in the order of a set
}
_STATE_FIELD = re.compile(
    r"previous_|conversation|thread|session|container|cached_?content|background|mcp_|search"
    r"|data_sources|connectors|plugins|preset|guardrail|promptVariables",
    re.IGNORECASE,
)
_STATE_REFERENCE = re.compile(
    rb'"(?:file_?[iI]d"\s*:\s*"|file_?[uU]r[il]"\s*:\s*"|s3Location"|item_reference"'
    rb'|(?:image_)?url"\s*:\s*"http)'
)
_STATE_MODEL = re.compile(r"search|sonar|compound|:online|@preset|:prompt/|/endpoints/")
_CLIENT_TOOL = re.compile(r"function|custom|(bash|text_editor|computer|memory)_\d+")
_TIMING = re.compile(r"latency|duration|elapsed|ttf[tb]|seconds|(^|_)(time|ms|s|secs?)(_|$)", re.I)


class Sharing:
    def __init__(self, settings: Settings, *, run: str, against: bool) -> None:
        self.settings, self.run, self._against = settings, run, against
        # An eval may time its calls itself, so a gate on time needs answers to take their time.
        self.keeps_pace = any(map(_TIMING.search, [*settings.metrics, settings.primary or ""]))
        self._hosts = {_host(entry) for entry in settings.model_hosts}

    def shares(self, request: Request) -> bool:
        if self.settings.fresh or not request.api.shareable:
            return False
        if self.keeps_pace and request.api.streams(request.url.path, request.fields):
            return False  # its first piece would come only after the other arm's last
        return (_is_provider(request) or self._is_listed(request)) and not _uses_state(request)

    def reuses(self, request: Request) -> bool:
        """Whether an answer from an earlier run will do for a request that is shared."""
        by_default = self._against and _is_provider(request)
        wanted = by_default if self.settings.reuse is None else self.settings.reuse
        return wanted and not self.keeps_pace

    def _is_listed(self, request: Request) -> bool:
        url = request.url
        port = url.port or (443 if url.scheme == "https" else 80)
        return not self._hosts.isdisjoint([url.hostname, f"{url.hostname}:{port}"])


def identity(request: Request) -> str:
    """A digest of everything that may bear on the answer, the API key included."""
    headers = [
        (name, _VOLATILE_PARTS[name].sub("", value) if name in _VOLATILE_PARTS else value)
        for name, value in request.headers
        if not _VOLATILE_HEADERS.fullmatch(name)
    ]
    lasting = sorted((name, value) for name, value in headers if value or name != "cookie")
    # With a shorter timeout, an arm might not have got the other's answer.
    envelope = ascii((tuple(request.url), lasting, request.timeout, request.route))
    return hashlib.sha256(envelope.encode() + request.body).hexdigest()


def _host(entry: str) -> str:
    """People also write the base URL that their client has."""
    return re.sub(r"^\w+://|/.*|[\[\]]", "", entry.strip().lower())


def _is_provider(request: Request) -> bool:
    return request.url.scheme == "https" and bool(_PROVIDERS.fullmatch(request.url.hostname or ""))


def _uses_state(request: Request) -> bool:
    fields = request.fields
    bedrock = fields.get("toolConfig")
    tools = fields.get("tools") or (isinstance(bedrock, dict) and bedrock.get("tools")) or []
    return bool(
        any(_STATE_FIELD.search(name) and fields[name] not in (None, False) for name in fields)
        or isinstance(fields.get("prompt"), dict)
        or not (isinstance(tools, list) and all(map(_runs_in_the_client, tools)))
        or _STATE_MODEL.search(f"{request.model} {request.url.path}")
        or any("guardrail" in name for name, _ in request.headers)
        or _STATE_REFERENCE.search(request.body)
    )


def _runs_in_the_client(tool: Any) -> bool:
    if not isinstance(tool, dict):
        return False
    if "type" in tool:
        return bool(_CLIENT_TOOL.fullmatch(str(tool["type"])))
    declarations = {"functionDeclarations", "function_declarations", "toolSpec", "cachePoint"}
    return "input_schema" in tool or tool.keys() <= declarations
