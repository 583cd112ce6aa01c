"""Bedrock's, Vertex's, Cohere's and Mistral's clients, and plain HTTP libraries, each unmodified."""

import asyncio
import json
import socket
import time
import urllib.request

import aiohttp
import boto3
import pytest
import urllib3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.exceptions import ClientError, EventStreamError
from provider import KEY, Reply

from backslide import Models

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

HI = [{"role": "user", "content": "hi"}]
TURNS = [{"role": "user", "content": [{"text": "hi"}]}]
GPT = {"model": "gpt-4o-mini", "messages": HI}
CLAUDE = {"messages": HI, "max_tokens": 50}
SONNET, NOVA = "anthropic.claude-sonnet-4-5-20250929-v1:0", "amazon.nova-lite-v1:0"
COMMAND = "command-r-08-2024"
AWS = ("AKIDLOOPBACK", "loopback-secret")
CLIENTS = {}
#: Dollars per million tokens in and out, from the providers' price lists.
PRICES = {"sonnet": (3, 15), "nova": (0.06, 0.24), "command": (0.15, 0.6), "gpt": (0.15, 0.6)}


def variant(function):
    CLIENTS[function.__name__] = function
    return function


def aws():
    return boto3.Session(*AWS, region_name="us-east-1")


def bedrock(p):
    return aws().client("bedrock-runtime", endpoint_url=p.origin)


def invoke(p, model, **body):
    return json.load(bedrock(p).invoke_model(modelId=model, body=json.dumps(body))["body"])


def invoke_stream(p, model, **body):
    events = bedrock(p).invoke_model_with_response_stream(modelId=model, body=json.dumps(body))["body"]
    return [json.loads(event["chunk"]["bytes"]) for event in events]


def claude_on_bedrock(p, kind="AnthropicBedrock"):
    import anthropic

    keys = {"aws_access_key": AWS[0], "aws_secret_key": AWS[1], "aws_region": "us-east-1"}
    return getattr(anthropic, kind)(base_url=p.origin, **keys).messages


def claude_on_vertex(p):
    from anthropic import AnthropicVertex

    return AnthropicVertex(base_url=p.url, access_token=KEY, project_id="shop", region="us-east5").messages


def cohere_client(p, kind="ClientV2"):
    import cohere

    return getattr(cohere, kind)(api_key=KEY, base_url=p.origin)


def mistral_chat(p):
    from mistralai.client import Mistral

    return Mistral(api_key=KEY, server_url=p.origin).chat


def from_lines(lines):
    events = [json.loads(line[5:]) for line in lines if line.startswith(b"data: {")]
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events)


@variant
def converse(p):
    return bedrock(p).converse(modelId=SONNET, messages=TURNS)["output"]["message"]["content"][0]["text"]


@variant
def converse_stream(p):
    events = bedrock(p).converse_stream(modelId=SONNET, messages=TURNS)["stream"]
    return "".join(event.get("contentBlockDelta", {}).get("delta", {}).get("text", "") for event in events)


@variant
def invoke_claude(p):
    return invoke(p, SONNET, anthropic_version="bedrock-2023-05-31", **CLAUDE)["content"][0]["text"]


@variant
def invoke_claude_stream(p):
    events = invoke_stream(p, SONNET, anthropic_version="bedrock-2023-05-31", **CLAUDE)
    return "".join(event.get("delta", {}).get("text", "") for event in events)


@variant
def invoke_nova(p):
    return invoke(p, NOVA, messages=TURNS)["output"]["message"]["content"][0]["text"]


@variant
def invoke_llama(p):
    return invoke(p, "meta.llama3-8b-instruct-v1:0", prompt="hi")["generation"]


@variant
def invoke_mistral(p):
    return invoke(p, "mistral.mistral-7b-instruct-v0:2", prompt="hi")["outputs"][0]["text"]


@variant
def invoke_llama_stream(p):
    return "".join(
        event["generation"] for event in invoke_stream(p, "meta.llama3-8b-instruct-v1:0", prompt="hi")
    )


@variant
def anthropic_bedrock(p):
    return claude_on_bedrock(p).create(model=SONNET, **CLAUDE).content[0].text


@variant
async def anthropic_bedrock_stream_async(p):
    async with claude_on_bedrock(p, "AsyncAnthropicBedrock").stream(model=SONNET, **CLAUDE) as stream:
        return await stream.get_final_text()


@variant
def anthropic_vertex(p):
    return claude_on_vertex(p).create(model="claude-sonnet-4-5@20250929", **CLAUDE).content[0].text


@variant
def anthropic_vertex_stream(p):
    with claude_on_vertex(p).stream(model="claude-sonnet-4-5@20250929", **CLAUDE) as stream:
        return stream.get_final_text()


@variant
def cohere_chat(p):
    return cohere_client(p).chat(model=COMMAND, messages=HI).message.content[0].text


@variant
async def cohere_stream_async(p):
    events = cohere_client(p, "AsyncClientV2").chat_stream(model=COMMAND, messages=HI)
    return "".join(
        [event.delta.message.content.text async for event in events if event.type == "content-delta"]
    )


@variant
def cohere_v1_stream(p):
    events = cohere_client(p, "Client").chat_stream(model=COMMAND, message="hi")
    return "".join(event.text for event in events if event.event_type == "text-generation")


@variant
def mistral(p):
    return mistral_chat(p).complete(**GPT).choices[0].message.content


@variant
def mistral_stream(p):
    return "".join(event.data.choices[0].delta.content or "" for event in mistral_chat(p).stream(**GPT))


@variant
async def litellm_messages(p):
    import litellm

    reply = await litellm.anthropic.messages.acreate(
        model="anthropic/claude-sonnet-4-5", api_key=KEY, **CLAUDE
    )
    return reply["content"][0]["text"]


@variant
async def litellm_messages_stream(p):
    import litellm

    options = {"model": "anthropic/claude-sonnet-4-5", "api_base": p.origin, "api_key": KEY, "stream": True}
    text = b"".join([chunk async for chunk in await litellm.anthropic.messages.acreate(**options, **CLAUDE)])
    events = [json.loads(line[5:]) for line in text.splitlines() if line.startswith(b"data:")]
    return "".join(event.get("delta", {}).get("text", "") for event in events)


@variant
async def plain_aiohttp(p):
    async with (
        aiohttp.ClientSession(p.origin) as session,
        session.post("/v1/chat/completions", json=GPT) as reply,
    ):
        return (await reply.json())["choices"][0]["message"]["content"]


@variant
async def plain_aiohttp_stream(p):
    async with aiohttp.request("POST", f"{p.url}/chat/completions", json={**GPT, "stream": True}) as reply:
        return from_lines([line async for line in reply.content])


@variant
def plain_urllib3(p):
    return urllib3.request("POST", f"{p.url}/chat/completions", json=GPT).json()["choices"][0]["message"][
        "content"
    ]


@variant
def plain_urllib3_stream(p):
    body = {**GPT, "stream": True}
    return from_lines(urllib3.request("POST", f"{p.url}/chat/completions", json=body, preload_content=False))


@variant
def plain_urllib(p):
    with urllib.request.urlopen(f"{p.url}/chat/completions", json.dumps(GPT).encode()) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


@variant
def plain_urllib_stream(p):
    with urllib.request.urlopen(
        f"{p.url}/chat/completions", json.dumps({**GPT, "stream": True}).encode()
    ) as reply:
        return from_lines(reply)


@pytest.mark.parametrize("name", CLIENTS)
def test_client(name, provider, once):
    first, live = once(CLIENTS[name], provider)
    assert (first, len(provider.requests)) == ("draw 1", 1)
    [drawn] = live.calls
    assert (drawn.reply, drawn.input_tokens, drawn.output_tokens) == ("draw 1", 30, 10)
    assert json.loads(drawn.prompt)[-1]["content"] == "hi"
    for price_in, price_out in (price for model, price in PRICES.items() if model in drawn.model):
        assert drawn.billed_usd == pytest.approx((30 * price_in + 10 * price_out) / 1e6)

    second, again = once(CLIENTS[name], provider)
    replay = again.calls[-1]
    assert (second, replay.replayed, replay.billed_usd, replay.cost_usd) == (
        "draw 1",
        True,
        0,
        drawn.cost_usd,
    )
    assert len(provider.requests) == len(again.calls)  # the first call, and any version check


@pytest.mark.parametrize(
    "name",
    [
        "converse",
        "converse_stream",
        "invoke_claude_stream",
        "cohere_chat",
        "cohere_stream_async",
        "cohere_v1_stream",
    ],
)
def test_tool_calls_are_read(name, provider, once):
    tool_calls = [{"name": "look", "arguments": {"city": "Oslo"}}, {"name": "stop", "arguments": {}}]
    provider.reply = lambda body: Reply("on it", tool_calls=tool_calls)
    assert json.loads(once(CLIENTS[name], provider)[1].calls[0].tool_calls) == tool_calls


@pytest.mark.parametrize("name", ["converse", "anthropic_bedrock"])
def test_a_signature_is_valid_on_every_attempt(name, provider, once):
    replies = iter([Reply("Too many requests", 429, "ThrottlingException"), Reply("signed")])
    provider.reply = lambda body: next(replies)
    assert once(CLIENTS[name], provider)[0] == "signed"
    assert len(provider.signed) == 2
    for path, headers, content in provider.signed:
        named = headers["Authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
        request = AWSRequest("POST", provider.origin + path, {name: headers[name] for name in named}, content)
        request.context["timestamp"] = headers["X-Amz-Date"]
        signer = SigV4Auth(Credentials(*AWS), "bedrock", "us-east-1")
        expected = signer.signature(
            signer.string_to_sign(request, signer.canonical_request(request)), request
        )
        assert headers["Authorization"].endswith(expected)


def test_bedrock_rejects_a_request_in_boto3s_own_terms(provider, once):
    provider.reply = lambda body: Reply("too long", 400, "ValidationException")
    with pytest.raises(ClientError, match=r"ValidationException.*too long"):
        once(converse, provider)


def test_an_exception_within_a_bedrock_stream_is_the_providers(provider, once):
    provider.reply = lambda body: Reply("half", cut=True)

    def task():
        with pytest.raises(EventStreamError):
            converse_stream(provider)

    assert all("it broke" in once(task)[1].provider_error for _ in range(2))


def test_embeddings(provider, once):
    def embed():
        titan = invoke(provider, "amazon.titan-embed-text-v2:0", inputText="hi")["embedding"]
        asked = {"model": "embed-english-v3.0", "texts": ["hi"], "input_type": "search_query"}
        return [titan, *cohere_client(provider).embed(**asked, embedding_types=["float"]).embeddings.float_]

    (first, live), (second, again) = once(embed), once(embed)
    assert first == second == [[0.5, 1.0]] * 2
    assert [call.cost_usd for call in live.calls] == pytest.approx([30 * 0.02 / 1e6, 30 * 0.1 / 1e6])
    assert [call.replayed for call in again.calls if call.role == "task"] == [True, True]


def test_a_strands_agent(provider, once):
    from strands import Agent, tool
    from strands.models import BedrockModel

    @tool
    def weather(city: str) -> str:
        """Tell the weather."""
        return f"rain in {city}"

    def reply(body):
        if result := body["messages"][-1]["content"][0].get("toolResult"):
            return f"Expect {result['content'][0]['text']}."
        return Reply("Looking.", tool_calls=[{"name": "weather", "arguments": {"city": "Oslo"}}])

    def task():
        model = BedrockModel(boto_session=aws(), endpoint_url=provider.origin, model_id=SONNET)
        return str(Agent(model, tools=[weather], callback_handler=None)("Weather?")).strip()

    provider.reply = reply
    (first, live), (second, again) = once(task), once(task)
    assert first == second == "Expect rain in Oslo."
    assert [call.tool_calls and json.loads(call.tool_calls)[0]["name"] for call in live.calls] == [
        "weather",
        None,
    ]
    assert [call.replayed for call in again.calls if call.role == "task"] == [True, True]


@pytest.mark.parametrize("name", ["plain_aiohttp", "plain_urllib3"])
def test_a_compressed_reply_after_faults(name, provider, once):
    replies = iter([Reply(status=429), Reply(drop=True), Reply("packed", gzip=True)])
    provider.reply = lambda body: next(replies)
    assert [once(CLIENTS[name], provider)[0] for _ in range(2)] == ["packed", "packed"]
    assert len(provider.calls) == 3


@pytest.mark.parametrize("name", ["plain_aiohttp", "plain_urllib3", "plain_urllib"])
def test_a_provider_that_is_down_stops_the_run(name, provider, once):
    provider.close()
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        provider.origin = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        provider.url = f"{provider.origin}/v1"

        async def task():
            with pytest.raises((OSError, urllib3.exceptions.HTTPError)):
                await asyncio.to_thread(CLIENTS[name], provider) if "urllib" in name else await plain_aiohttp(
                    provider
                )

        assert "not answering" in once(task, models=Models(endpoints=[provider.url]))[1].meter.stopped


def test_aiohttp_gets_a_stream_bit_by_bit_and_may_leave_early(provider, once):
    provider.reply = lambda body: Reply("abcd", drip=0.1)

    async def task():
        url, body = f"{provider.url}/chat/completions", {**GPT, "stream": True}
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as reply:
            first, at = await reply.content.readline(), time.perf_counter()
        return from_lines([first]), time.perf_counter() - at

    (text, drained_s), scope = once(task)
    assert (text, scope.calls[0].reply, scope.calls[0].output_tokens) == ("ab", "abcd", 10)
    assert drained_s > 0.1


def test_other_aws_services_are_left_alone(provider, once):
    listed, scope = once(lambda: aws().client("lambda", endpoint_url=provider.origin).list_functions())
    assert (listed["ResponseMetadata"]["HTTPStatusCode"], scope.calls) == (200, [])
