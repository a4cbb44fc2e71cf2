"""What each model API answers, plain and streamed. Every reply says "hello" for the same price."""

import base64
import json
import struct
import zlib

FRESH, CACHE_WRITE, CACHE_READ, OUTPUT = 11, 20, 300, 7
INPUT = FRESH + CACHE_WRITE + CACHE_READ
JSON, SSE, EVENT_STREAM = (
    "application/json",
    "text/event-stream",
    "application/vnd.amazon.eventstream",
)

MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "claude-test",
    "content": [{"type": "text", "text": "hello"}],
    "stop_reason": "end_turn",
    "usage": {
        "input_tokens": FRESH,
        "cache_creation_input_tokens": CACHE_WRITE,
        "cache_read_input_tokens": CACHE_READ,
        "output_tokens": OUTPUT,
    },
}
OPENING = {"content": [], "stop_reason": None, "usage": MESSAGE["usage"] | {"output_tokens": 1}}
MESSAGE_EVENTS = [
    {"type": "message_start", "message": MESSAGE | OPENING},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "hel"}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "lo"}},
    {"type": "content_block_stop", "index": 0},
    {
        "type": "message_delta",
        "delta": {"stop_reason": "end_turn"},
        "usage": {"input_tokens": FRESH, "output_tokens": OUTPUT},
    },
    {"type": "message_stop"},
]

CONVERSATION = {
    "output": {"message": {"role": "assistant", "content": [{"text": "hello"}]}},
    "stopReason": "end_turn",
    "usage": {
        "inputTokens": FRESH,
        "cacheWriteInputTokens": CACHE_WRITE,
        "cacheReadInputTokens": CACHE_READ,
        "outputTokens": OUTPUT,
        "totalTokens": INPUT + OUTPUT,
    },
    "metrics": {"latencyMs": 1},
}
CONVERSATION_EVENTS = [
    ("messageStart", {"role": "assistant"}),
    ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "hel"}}),
    ("contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": "lo"}}),
    ("messageStop", {"stopReason": "end_turn"}),
    ("metadata", {key: CONVERSATION[key] for key in ("usage", "metrics")}),
]

# OpenAI's input count includes what was cached.
COMPLETION = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "created": 1,
    "model": "gpt-test",
    "choices": [
        {"index": 0, "message": {"role": "assistant", "content": "hello"}, "finish_reason": "stop"}
    ],
    "usage": {
        "prompt_tokens": INPUT,
        "prompt_tokens_details": {"cached_tokens": CACHE_READ},
        "completion_tokens": OUTPUT,
        "total_tokens": INPUT + OUTPUT,
    },
}
RESPONSE = {
    "id": "resp_1",
    "object": "response",
    "model": "gpt-test",
    "status": "completed",
    "output": [
        {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "hello", "annotations": []}],
        }
    ],
    "usage": {
        "input_tokens": INPUT,
        "input_tokens_details": {"cached_tokens": CACHE_READ},
        "output_tokens": OUTPUT,
        "total_tokens": INPUT + OUTPUT,
    },
}
RESPONSE_EVENTS = [
    {"type": "response.created", "response": RESPONSE | {"output": [], "usage": None}},
    {"type": "response.output_text.delta", "delta": "hel"},
    {"type": "response.output_text.delta", "delta": "lo"},
    {"type": "response.completed", "response": RESPONSE},
]

# Gemini's prompt count includes what was cached, and only its total includes thinking.
GENERATED = {
    "candidates": [
        {"content": {"role": "model", "parts": [{"text": "hello"}]}, "finishReason": "STOP"}
    ],
    "usageMetadata": {
        "promptTokenCount": INPUT,
        "cachedContentTokenCount": CACHE_READ,
        "candidatesTokenCount": 2,
        "thoughtsTokenCount": OUTPUT - 2,
        "totalTokenCount": INPUT + OUTPUT,
    },
}


def encode(value):
    return json.dumps(value).encode()


def sse(events):
    return [b"event: %s\ndata: %s\n\n" % (e["type"].encode(), encode(e)) for e in events]


def data_events(events):
    return [b"data: %s\r\n\r\n" % encode(each) for each in events]


def generated(parts, is_last=True):
    content = {"content": {"role": "model", "parts": parts}}
    if is_last:
        return GENERATED | {"candidates": [content | {"finishReason": "STOP"}]}
    return {"candidates": [content], "usageMetadata": {"promptTokenCount": INPUT}}


def frame(event, payload):
    """One message of an AWS event stream."""
    fields = {":message-type": "event", ":event-type": event, ":content-type": JSON}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    data = struct.pack("!II", 16 + len(headers) + len(encode(payload)), len(headers))
    data += struct.pack("!I", zlib.crc32(data)) + headers + encode(payload)
    return data + struct.pack("!I", zlib.crc32(data))


def completion_chunks(with_usage):
    chunk = COMPLETION | {"object": "chat.completion.chunk", "choices": []}
    chunks = [
        chunk | {"choices": [{"index": 0, "delta": {"content": text}}], "usage": None}
        for text in ("hel", "lo")
    ]
    chunks += [chunk] if with_usage else []
    return [*(b"data: %s\n\n" % encode(each) for each in chunks), b"data: [DONE]\n\n"]


def reply_to(path, body):
    """The content type, and a JSON value or the pieces of a stream. Any other path is served too,
    so that it is the broker alone that keeps callers from it."""
    streams = body.get("stream")
    if path.endswith(("count_tokens", "count-tokens", "count-tokens:rawPredict", "input_tokens")):
        return JSON, {"input_tokens": INPUT, "inputTokens": INPUT}
    if path.endswith("/invoke-with-response-stream"):
        wrapped = [{"bytes": base64.b64encode(encode(e)).decode()} for e in MESSAGE_EVENTS]
        return EVENT_STREAM, [frame("chunk", each) for each in wrapped]
    if path.endswith(":streamGenerateContent"):
        return SSE, data_events([generated([{"text": "hel"}], False), generated([{"text": "lo"}])])
    if path.endswith(":generateContent"):
        return JSON, GENERATED
    if path.endswith(":countTokens"):
        return JSON, {"totalTokens": INPUT}
    if path.endswith(":batchEmbedContents"):
        return JSON, {"embeddings": [{"values": [0.5] * 500}]}
    if path.endswith("/converse-stream"):
        return EVENT_STREAM, [frame(*each) for each in CONVERSATION_EVENTS]
    if path.endswith("/converse"):
        return JSON, CONVERSATION
    if path.endswith("/chat/completions"):
        with_usage = (body.get("stream_options") or {}).get("include_usage")
        return (SSE, completion_chunks(with_usage)) if streams else (JSON, COMPLETION)
    if path.endswith("/embeddings"):
        usage = {"prompt_tokens": INPUT, "total_tokens": INPUT}
        return JSON, {"data": [{"embedding": [0.5] * 500}], "usage": usage}
    if "/responses" in path:
        return (SSE, sse(RESPONSE_EVENTS)) if streams else (JSON, RESPONSE)
    return (SSE, sse(MESSAGE_EVENTS)) if streams else (JSON, MESSAGE)
