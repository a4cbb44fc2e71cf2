"""Makes plain and streamed calls with an official SDK, which only the environment configures.

Usage: calls.py SDK_FOLDER CLIENT. Prints the text of each reply.
"""

import json
import sys

sys.path.insert(0, f"{sys.argv[1]}/python")
MESSAGES = [{"role": "user", "content": "hi"}]


def with_anthropic(name, model):
    import anthropic

    client = getattr(anthropic, name)()
    request = {"model": model, "max_tokens": 16, "messages": MESSAGES}
    yield client.messages.create(**request).content[0].text
    with client.messages.stream(**request) as stream:
        yield "".join(stream.text_stream)
    yield client.beta.messages.create(**request).content[0].text


def with_boto3():
    import boto3

    client = boto3.client("bedrock-runtime")
    model = "arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-test-v1:0"
    request = {"modelId": model, "body": json.dumps({"messages": MESSAGES})}
    yield json.load(client.invoke_model(**request)["body"])["content"][0]["text"]
    stream = client.invoke_model_with_response_stream(**request)["body"]
    events = [json.loads(event["chunk"]["bytes"]) for event in stream]
    yield "".join(event.get("delta", {}).get("text", "") for event in events)
    request = {"modelId": model, "messages": [{"role": "user", "content": [{"text": "hi"}]}]}
    yield client.converse(**request)["output"]["message"]["content"][0]["text"]
    deltas = [e.get("contentBlockDelta") for e in client.converse_stream(**request)["stream"]]
    yield "".join(delta["delta"]["text"] for delta in deltas if delta)


def with_openai(name):
    import openai

    client = getattr(openai, name)()
    request = {"model": "gpt-test", "messages": MESSAGES}
    yield client.chat.completions.create(**request).choices[0].message.content
    chunks = client.chat.completions.create(**request, stream=True)
    yield "".join(chunk.choices[0].delta.content for chunk in chunks)
    yield client.responses.create(model="gpt-test", input="hi").output_text
    events = client.responses.create(model="gpt-test", input="hi", stream=True)
    yield "".join(event.delta for event in events if event.type == "response.output_text.delta")


def with_gemini():
    from google import genai

    with genai.Client() as client:
        request = {"model": "gemini-test", "contents": "hi"}
        yield client.models.generate_content(**request).text
        yield "".join(part.text for part in client.models.generate_content_stream(**request))
        assert client.models.count_tokens(**request).total_tokens


def with_gemini_tools():
    """For each kind of tool that the SDK knows: its name, and the status of a call with it."""
    from google import genai

    with genai.Client() as client:
        for name, field in genai.types.Tool.model_fields.items():
            tool = {name: [{"name": "a"}] if "list[" in str(field.annotation) else {}}
            try:
                client.models.generate_content(model="m", contents="hi", config={"tools": [tool]})
                yield f"{name}=200"
            except genai.errors.APIError as error:
                yield f"{name}={error.code}"
            except ValueError:
                yield f"{name}=unsent"


CLIENTS = {
    "gemini": with_gemini(),
    "gemini-tools": with_gemini_tools(),
    "azure": with_openai("AzureOpenAI"),
    "anthropic": with_anthropic("Anthropic", "claude-test"),
    "bedrock": with_anthropic("AnthropicBedrock", "us.anthropic.claude-test-v1:0"),
    "vertex": with_anthropic("AnthropicVertex", "claude-test@20260101"),
    "boto3": with_boto3(),
    "openai": with_openai("OpenAI"),
    "mantle": with_anthropic("AnthropicBedrockMantle", "anthropic.claude-test"),
    "mantle-openai": with_openai("BedrockOpenAI"),
}
print(*CLIENTS[sys.argv[2]])
