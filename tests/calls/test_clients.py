"""Every client, unmodified: seen, metered, recorded, and replayed after one version check."""

import asyncio
import inspect
import json
import os
import ssl
import time

import httpx
import pytest
import requests
from provider import KEY, Provider, Reply

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*ReadOnly:UserWarning"),  # from within LiteLLM
    pytest.mark.filterwarnings("ignore:Inheritance class:DeprecationWarning"),  # from within Google's SDK
]

HI = [{"role": "user", "content": "hi"}]
GPT = {"model": "gpt-4o-mini", "messages": HI}
CLAUDE = {"model": "claude-sonnet-4-5", "messages": HI, "max_tokens": 50}
GEMINI = {"model": "gemini-2.5-flash", "contents": "hi"}
CLIENTS = {}
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates for each client is slow


def variant(function):
    CLIENTS[function.__name__] = function
    return function


def openai_client(kind="OpenAI", **options):
    import openai

    http = openai.DefaultAsyncHttpxClient if "Async" in kind else openai.DefaultHttpxClient
    return getattr(openai, kind)(http_client=http(verify=TLS), **options)


def anthropic_client(p, kind="Anthropic"):
    import anthropic

    return getattr(anthropic, kind)(base_url=p.origin, api_key=KEY)


def google_client(p):
    from google import genai

    return genai.Client(api_key=KEY, http_options={"base_url": p.origin})


def lite():
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"  # Otherwise it fetches them.
    import litellm

    return litellm


def joined(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def from_events(lines):
    events = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
    return "".join(event["choices"][0]["delta"].get("content", "") for event in events)


@variant
def openai_chat(p):
    return openai_client().chat.completions.create(**GPT).choices[0].message.content


@variant
async def openai_chat_async(p):
    return (await openai_client("AsyncOpenAI").chat.completions.create(**GPT)).choices[0].message.content


@variant
def openai_stream(p):
    return joined(openai_client().chat.completions.create(**GPT, stream=True))


@variant
async def openai_stream_async(p):
    stream = await openai_client("AsyncOpenAI").chat.completions.create(**GPT, stream=True)
    return joined([chunk async for chunk in stream])


@variant
def openai_responses(p):
    return openai_client().responses.create(model="gpt-4o-mini", input="hi").output_text


@variant
def openai_responses_stream(p):
    events = openai_client().responses.create(model="gpt-4o-mini", input="hi", stream=True)
    return "".join(event.delta for event in events if event.type == "response.output_text.delta")


@variant
def openai_azure(p):
    client = openai_client("AzureOpenAI", azure_endpoint=p.origin, api_version="2024-10-21", api_key=KEY)
    return client.chat.completions.create(**GPT).choices[0].message.content


@variant
def anthropic_messages(p):
    return anthropic_client(p).messages.create(**CLAUDE).content[0].text


@variant
async def anthropic_stream_async(p):
    async with anthropic_client(p, "AsyncAnthropic").messages.stream(**CLAUDE) as stream:
        return await stream.get_final_text()


@variant
def google(p):
    with google_client(p) as client:
        return client.models.generate_content(**GEMINI).text


@variant
def google_stream(p):
    with google_client(p) as client:
        return "".join(chunk.text for chunk in client.models.generate_content_stream(**GEMINI))


@variant
async def google_async(p):
    async with google_client(p).aio as client:
        return (await client.models.generate_content(**GEMINI)).text


@variant
async def google_stream_async(p):
    async with google_client(p).aio as client:
        return "".join([chunk.text async for chunk in await client.models.generate_content_stream(**GEMINI)])


@variant
def litellm_openai(p):
    return lite().completion(**GPT).choices[0].message.content


@variant
async def litellm_openai_async(p):
    return (await lite().acompletion(**GPT)).choices[0].message.content


@variant
def litellm_stream(p):
    return joined(lite().completion(**GPT, stream=True))


@variant
async def litellm_anthropic_stream_async(p):
    stream = await lite().acompletion(**CLAUDE, api_base=p.origin, api_key=KEY, stream=True)
    return joined([chunk async for chunk in stream])


@variant
def litellm_gemini(p):
    reply = lite().completion("gemini/gemini-2.5-flash", HI, api_base=p.url, api_key=KEY)
    return reply.choices[0].message.content


@variant
def litellm_responses(p):
    return lite().responses(model="gpt-4o-mini", input="hi").output[0].content[0].text


@variant
def plain_httpx(p):
    response = httpx.post(f"{p.url}/chat/completions", json=GPT, verify=TLS)
    assert response.elapsed is not None
    return response.json()["choices"][0]["message"]["content"]


@variant
async def plain_httpx_stream_async(p):
    body = {**GPT, "stream": True}
    async with (
        httpx.AsyncClient(verify=TLS) as c,
        c.stream("POST", f"{p.url}/chat/completions", json=body) as r,
    ):
        return from_events([line async for line in r.aiter_lines()])


@variant
def plain_requests(p):
    return requests.post(f"{p.url}/chat/completions", json=GPT).json()["choices"][0]["message"]["content"]


@variant
def plain_requests_stream(p):
    with requests.post(f"{p.url}/chat/completions", json={**GPT, "stream": True}, stream=True) as response:
        return from_events(line.decode() for line in response.iter_lines())


@variant
async def langchain(p):
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate
    from langchain_openai import ChatOpenAI

    chain = ChatPromptTemplate([("user", "{text}")]) | ChatOpenAI(model="gpt-4o-mini") | StrOutputParser()
    return (await asyncio.to_thread(chain.batch, [{"text": "hi"}]))[0]


@variant
async def pydantic_ai(p):
    from pydantic_ai import Agent

    return (await Agent("openai-chat:gpt-4o-mini").run("hi")).output


def call(task, *args):
    result = task(*args)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


@pytest.mark.parametrize("name", CLIENTS)
def test_client(name, provider, once, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.origin)
    first, live = once(lambda: call(CLIENTS[name], provider))
    assert (first, len(provider.requests)) == ("draw 1", 1)
    [drawn] = live.calls
    assert (drawn.reply, drawn.input_tokens, drawn.output_tokens) == ("draw 1", 30, 10)
    assert json.loads(drawn.prompt)[-1]["content"] == "hi"
    per_million = {"gpt-4o-mini": (0.15, 0.6), "claude-sonnet-4-5": (3, 15), "gemini-2.5-flash": (0.3, 2.5)}
    price_in, price_out = per_million[drawn.model]
    assert drawn.billed_usd == pytest.approx((30 * price_in + 10 * price_out) / 1e6)

    second, again = once(lambda: call(CLIENTS[name], provider))
    assert (second, len(provider.requests), len(provider.calls)) == ("draw 1", 2, 1)
    check, replay = again.calls
    assert (check.role, check.served_model) == ("version_check", drawn.served_model)
    assert (replay.replayed, replay.billed_usd, replay.cost_usd) == (True, 0, drawn.cost_usd)
    assert (replay.latency_ms, again.replies()) == (drawn.latency_ms, live.replies())


@pytest.mark.parametrize("name", ["openai_chat", "litellm_openai_async", "plain_requests", "google"])
def test_a_compressed_reply_after_faults(name, provider, once, monkeypatch):
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", provider.origin)
    replies = iter([Reply(status=429), Reply(drop=True), Reply("packed", gzip=True)])
    provider.reply = lambda body: next(replies)
    assert [once(lambda: call(CLIENTS[name], provider))[0] for _ in range(2)] == ["packed", "packed"]
    assert len(provider.calls) == 3


def test_embeddings(provider, once):
    def embed():
        return (
            openai_client().embeddings.create(model="text-embedding-3-small", input="four").data[0].embedding
        )

    (first, live), (second, _) = once(embed), once(embed)
    assert first == second == [4, 1]
    assert len(provider.calls) == 1
    assert live.calls[0].cost_usd == pytest.approx(30 * 0.02 / 1e6)


def test_tls(once, monkeypatch):
    import trustme

    authority, served = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(served)
    authority.configure_trust(TLS)
    with Provider(lambda body: "private", tls=served) as provider:
        for name, value in provider.env.items():
            monkeypatch.setenv(name, value)
        assert [once(lambda: openai_chat(provider))[0] for _ in range(2)] == ["private", "private"]
        assert len(provider.calls) == 1


@pytest.mark.parametrize(
    "name",
    ["openai_chat", "openai_stream", "openai_responses_stream", "anthropic_stream_async", "google_stream"],
)
def test_tool_calls_are_read(name, provider, once):
    tool_calls = [{"name": "look", "arguments": {"city": "Oslo"}}, {"name": "stop", "arguments": {}}]
    provider.reply = lambda body: Reply("on it", tool_calls=tool_calls)
    _, scope = once(lambda: call(CLIENTS[name], provider))
    assert json.loads(scope.calls[0].tool_calls) == tool_calls


@pytest.mark.parametrize("library", ["openai", "requests"])
def test_a_live_stream_arrives_bit_by_bit(library, provider, once):
    provider.reply = lambda body: Reply("slow", drip=0.1)

    def arrivals():
        if library == "openai":
            chunks = openai_client().chat.completions.create(**GPT, stream=True)
        else:
            body = {**GPT, "stream": True}
            chunks = requests.post(f"{provider.url}/chat/completions", json=body, stream=True).iter_lines()
        return [time.perf_counter() for _ in chunks]

    times, _ = once(arrivals)
    assert times[-1] - times[0] > 0.1


@pytest.mark.parametrize("closes", [True, False])
@pytest.mark.parametrize("kind", ["OpenAI", "AsyncOpenAI"])
def test_a_stream_left_early_is_still_recorded(kind, closes, provider, meter, sample):
    provider.reply = lambda body: Reply("abcd", drip=0.01)

    async def first_chunk(scope):
        stream = openai_client(kind).chat.completions.create(**GPT, stream=True)
        if kind == "OpenAI":
            chunk = next(stream)
            closes and stream.close()
        else:
            stream = await stream
            chunk = await anext(stream)
            closes and await stream.close()
        await scope.drain()
        return chunk.choices[0].delta.content

    for _ in range(2):
        with meter() as run, sample(run) as scope:
            assert asyncio.run(first_chunk(scope)) == "ab"
        assert (scope.calls[-1].reply, scope.calls[-1].output_tokens) == ("abcd", 10)
    assert len(provider.calls) == 1


def test_a_cut_stream_is_not_kept(provider, once):
    provider.reply = lambda body: Reply("half of it", cut=True)
    for _ in range(2):
        _, scope = once(lambda: openai_stream(provider))
        assert "ended early" in scope.provider_error
        assert scope.calls[0].cost_usd is None
    assert len(provider.calls) == 2


def test_a_server_that_rejects_stream_options_is_asked_once(provider, once):
    provider.reply = lambda body: (
        Reply("no stream_options", status=422) if "stream_options" in body else "fine"
    )
    texts, scope = once(lambda: [openai_stream(provider), openai_stream(provider)])
    assert (texts, len(provider.calls)) == (["fine", "fine"], 3)
    assert scope.calls[0].cost_usd is None


@pytest.mark.parametrize("name", ["openai_chat", "anthropic_messages", "litellm_openai"])
def test_retries_add_up_and_do_not_multiply(name, provider, once):
    provider.reply = lambda body: Reply("down", status=503)

    def task():
        with pytest.raises(Exception, match="down"):
            CLIENTS[name](provider)

    assert "503" in once(task)[1].provider_error
    assert 7 <= len(provider.calls) <= 9
