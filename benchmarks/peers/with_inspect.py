import os

from application import CONCURRENCY, SAMPLES, answer, rows, turns
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageUser, ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import solver


@solver
def function():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("none", await answer(state.input_text))
        return state

    return solve


@solver
def conversation():
    async def solve(state, generate):
        state.messages = []
        for turn in turns(state.metadata["question"]):
            state.messages.append(ChatMessageUser(content=turn))
            state = await generate(state, cache=True)
        return state

    return solve


live = bool(os.environ.get("OPENAI_BASE_URL"))
samples = [
    Sample(id=row["id"], input=row["question"], target=row["expected"], metadata=row) for row in rows()
]
task = Task(samples, solver=conversation() if live else function(), scorer=match("exact"), epochs=SAMPLES)
[log] = eval(
    task,
    model="openai/gpt-4o-mini" if live else "mockllm/model",
    model_args={"responses_api": False} if live else {},
    max_connections=CONCURRENCY,
    max_samples=CONCURRENCY,
    display="none",
)
assert log.results.scores[0].metrics["accuracy"].value == 1
