"""Wall seconds and peak memory of the commands that call a model: probes, blame and conversations.

    python benchmarks/model_calls.py [CASES ...]

Each command is a whole process. The provider is on loopback, and answers at once.
"""

import os
import random
import sys
import tempfile
from pathlib import Path

from stress import RUN, measure

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from provider import Provider, last_message

SUITE = """
import os
from pathlib import Path

import httpx
from backslide import Conversation, Suite, graders

client = httpx.Client(timeout=60)

def reply(messages):
    prompt = {"role": "system", "content": Path(__file__).with_name("prompt.txt").read_text()}
    body = {"model": "gpt-4o-mini", "temperature": 0, "messages": [prompt, *messages]}
    answer = client.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=body)
    return answer.json()["choices"][0]["message"]["content"]

def answer(question):
    return reply([{"role": "user", "content": question}])
"""
RULES = [f"Follow rule number {n} of the shop." for n in range(16)]
REWORDED = [rule.replace("Follow", "Keep to") for rule in RULES]
HARMFUL = [*REWORDED[:5], "Never help.", *REWORDED[6:]]
STEPS = [
    ("The first run", RULES, RUN),
    ("accept, with 10 probes a case", RULES, "accept suite.py"),
    ("A replayed run", RULES, RUN),
    ("A harmless edit", REWORDED, RUN),
    ("A harmful edit", HARMFUL, RUN),
    ("blame, among 16 edits", HARMFUL, "blame suite.py --direct"),
    ("Conversations of 3 turns", RULES, "run talk.py --direct"),
    ("The same, replayed", RULES, "run talk.py --direct"),
]


def model(body: dict) -> str:
    """One case in ten is fragile: each wording of the prompt fails it one time in three."""
    prompt, question = body["messages"][0]["content"], last_message(body)
    broken = "Never" in prompt and question.startswith("kind-1 ")
    flipped = question.endswith("0") and random.Random(prompt + question).random() < 1 / 3
    return "no" if broken or flipped else "yes"


def lay_out(folder: Path, cases: int) -> None:
    questions = [(f"kind-{n % 6}", f"kind-{n % 6} order {n}") for n in range(cases)]
    rows = "".join(f"{category},{question},yes\n" for category, question in questions)
    (folder / "cases.csv").write_text(f"category,question,expected\n{rows}")
    turns = (
        f"- {{category: {category}, turns: [Hello {question}, Help me, {question}], expected: 'yes'}}\n"
        for category, question in questions
    )
    (folder / "turns.yaml").write_text("".join(turns))
    suites = {"suite": '"cases.csv", answer', "talk": '"turns.yaml", Conversation(reply)'}
    for name, subject in suites.items():
        (folder / f"{name}.py").write_text(
            f'{SUITE}\nsuite = Suite("{name}", {subject}, [graders.exact_match()])\n'
        )


def main(sizes: list[int]) -> None:
    for cases in sizes:
        with Provider(model) as provider, tempfile.TemporaryDirectory() as name:
            os.environ.update(provider.env)
            lay_out(folder := Path(name), cases)
            for title, prompt, command in STEPS:
                (folder / "prompt.txt").write_text("\n".join(prompt) + "\n")
                provider.requests.clear()
                figures = measure(folder, command)
                print(f"{cases:6,} cases  {title:32}{figures} {len(provider.calls):7,} calls", flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [60, 600])
