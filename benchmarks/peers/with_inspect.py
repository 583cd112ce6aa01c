import os

from application import CONCURRENCY, answer, rows
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import generate, solver


@solver
def function():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("none", await answer(state.input_text))
        return state

    return solve


live = bool(os.environ.get("OPENAI_BASE_URL"))
samples = [Sample(id=row["id"], input=row["question"], target=row["expected"]) for row in rows()]
task = Task(samples, solver=generate(cache=True) if live else function(), scorer=match("exact"), epochs=3)
[log] = eval(
    task,
    model="openai/gpt-4o-mini" if live else "mockllm/model",
    model_args={"responses_api": False} if live else {},
    max_connections=CONCURRENCY,
    max_samples=CONCURRENCY,
    display="none",
)
assert log.results.scores[0].metrics["accuracy"].value == 1
