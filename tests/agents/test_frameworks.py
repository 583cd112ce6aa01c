"""Agents written for three frameworks, with nothing in them for Backslide."""

import json

import pytest
from provider import KEY, Provider, Reply

from backslide import Case, Suite

QUESTION = "Weather in Oslo and Atlantis?"
BOTH = [("weather", {"city": "Oslo"}), ("weather", {"city": "Atlantis"})]


def forecast(city):
    if city != "Oslo":
        raise LookupError(f"no such city: {city}")
    return "rain"


def scripted(*replies):
    """Answer the Responses or the chat API with each reply in turn: a text, or a list of (tool, arguments)."""
    replies = iter(enumerate(replies))

    def reply(body):
        number, said = next(replies)
        if "messages" in body or isinstance(said, str):
            tools = (
                [] if isinstance(said, str) else [{"name": name, "arguments": given} for name, given in said]
            )
            return Reply("" if tools else said, tool_calls=tools)
        output = [
            {
                "type": "function_call",
                "call_id": f"c{number}-{n}",
                "name": name,
                "arguments": json.dumps(given),
            }
            for n, (name, given) in enumerate(said)
        ]
        head = {"id": f"r{number}", "object": "response", "created_at": 1, "model": body["model"]}
        return Reply(body={**head, "status": "completed", "output": output})

    return Provider(reply)


@pytest.fixture
def steps_of_task(project):
    def run(task):
        seen = []

        def keep(case, output, sample):
            seen.extend(sample.steps)
            return True

        cases = [Case(id="weather", inputs={"question": QUESTION})]
        report = Suite(name="agent", cases=cases, task=task, graders=[keep], samples=1).run(direct=True)
        assert report.verdict == "pass" and seen
        return seen

    return run


def outline(steps):
    return [
        (step.name, step.arguments, step.is_error) if step.name else (step.kind, step.text) for step in steps
    ]


WEATHER_STEPS = [("weather", {"city": "Oslo"}, False), ("weather", {"city": "Atlantis"}, True)]


@pytest.mark.parametrize("history", ["sent", "held by the provider", "chat"])
def test_the_agents_sdk_with_a_handoff_and_a_sub_agent(history, steps_of_task):
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)

    @agents.function_tool
    def weather(city: str) -> str:
        return forecast(city)

    async def answer(question):
        kind = agents.OpenAIChatCompletionsModel if history == "chat" else agents.OpenAIResponsesModel
        model = kind("gpt-4o-mini", AsyncOpenAI(base_url=provider.url, api_key=KEY))
        expert = agents.Agent("Expert", instructions="Forecast.", tools=[weather], model=model)
        desk = agents.Agent("Desk", tools=[expert.as_tool("ask_expert", "Knows the weather.")], model=model)
        triage = agents.Agent("Triage", instructions="Route.", handoffs=[desk], model=model)
        held = history == "held by the provider"
        return (await agents.Runner.run(triage, question, auto_previous_response_id=held)).final_output

    asking = [("ask_expert", {"input": "Both cities?"})]
    with scripted([("transfer_to_desk", {})], asking, BOTH, "Oslo: rain.", "Take a coat.") as provider:
        steps = steps_of_task(answer)
    assert ("previous_response_id" in provider.calls[-1]) == (history == "held by the provider")
    assert outline(steps) == [
        ("user", QUESTION),
        ("transfer_to_desk", {}, False),
        (*asking[0], False),
        *WEATHER_STEPS,
        ("assistant", "Take a coat."),
    ]
    assert "Desk" in steps[1].result and [step.result for step in steps[2:4]] == ["Oslo: rain.", "rain"]


@pytest.mark.parametrize("returns_directly", [False, True])
def test_langgraph(returns_directly, steps_of_task):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI
    from langgraph.graph import END, START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    @tool
    def weather(city: str) -> str:
        """Give the forecast."""
        return forecast(city)

    def answer(question):
        model = ChatOpenAI(model="gpt-4o-mini", base_url=provider.url, api_key=KEY).bind_tools([weather])
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", ToolNode([weather], handle_tool_errors=True))
        graph.add_edge(START, "model").add_conditional_edges("model", tools_condition)
        graph.add_edge("tools", END if returns_directly else "model")
        return graph.compile().invoke({"messages": [("user", question)]})

    with scripted(BOTH, "Take a coat.") as provider:
        steps = steps_of_task(answer)
    reply = [] if returns_directly else [("assistant", "Take a coat.")]
    assert outline(steps) == [("user", QUESTION), *WEATHER_STEPS, *reply]
    assert steps[1].result == "rain" and "no such city" in steps[2].result


def test_pydantic_ai(steps_of_task):
    from pydantic_ai import Agent, ModelRetry
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    def weather(city: str) -> str:
        try:
            return forecast(city)
        except LookupError as error:
            raise ModelRetry(str(error)) from None

    async def answer(question):
        model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=provider.url, api_key=KEY))
        return (await Agent(model, instructions="Forecast.", tools=[weather]).run(question)).output

    with scripted(BOTH, "Take a coat.") as provider:
        steps = steps_of_task(answer)
    assert outline(steps) == [("user", QUESTION), *WEATHER_STEPS, ("assistant", "Take a coat.")]
    assert steps[1].result == "rain" and "no such city" in steps[2].result
