"""How fast cases load, how the audit scales, and how much of what is planted it finds.

python benchmarks/cases.py [CLINC150_TEST.jsonl]

The file is the test split of CLINC150 (Larson et al., 2019), with `text`, `intent` and `domain` on each line.
Times are CPU seconds, the best of three.
"""

import json
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from backslide.cases.load import load_cases
from backslide.commands.audit import audit
from backslide.curation.overlap import Overlap

PLANTED = 200
Edit = Callable[[str, random.Random], str]


def task(question: str) -> str:
    return question


def cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(3):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def write(path: Path, records: list[dict]) -> Path:
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def questions(count: int, seed: int) -> list[str]:
    """Ten words each, drawn by Zipf's law, so that common phrases recur as they do in real text."""
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlucmfwyp", k=rng.randint(2, 8))) for _ in range(5000)]
    drawn = random.Random(seed).choices(words, [1 / rank for rank in range(1, 5001)], k=10 * count)
    return [" ".join(drawn[n : n + 10]) for n in range(0, 10 * count, 10)]


def staging(folder: Path) -> None:
    shapes: dict[str, Callable[[int, str], dict]] = {
        "flat": lambda n, text: {"id": f"c{n}", "category": f"k{n % 20}", "input": text, "expected": "yes"},
        "nested": lambda n, text: {"id": f"c{n}", "inputs": {"question": text}, "expect": {"output": "yes"}},
        "no ids": lambda n, text: {"input": text, "expected": "yes"},
    }
    texts = questions(100_000, 1)
    for name, shape in shapes.items():
        path = write(folder / "big.jsonl", [shape(n, text) for n, text in enumerate(texts)])

        def parse(path: Path = path) -> None:
            with path.open(encoding="utf-8") as file:
                for line in file:
                    json.loads(line)

        ratio = cpu_seconds(lambda path=path: load_cases(path, base=folder, task=task)) / cpu_seconds(parse)
        print(f"loading 100,000 cases, {name}: {ratio:.2f}x a loop of json.loads (target: 3x)")


def scaling(folder: Path) -> None:
    times = []
    for count in (5_000, 50_000):
        texts = questions(count, 2)
        cases = [{"category": f"k{n % 20}", "input": text, "expected": "yes"} for n, text in enumerate(texts)]
        dataset = load_cases(write(folder / "cases.jsonl", cases), base=folder, task=task)
        tuning = write(
            folder / "tuning.jsonl", [{"prompt": text} for text in questions(count, 3) + texts[::50]]
        )
        times.append(cpu_seconds(lambda dataset=dataset, tuning=tuning: audit(dataset, training=[tuning])))
    print(f"auditing 50,000 cases: {times[1] / times[0]:.1f}x the time of 5,000 (target: 12x)")


def typo(text: str, rng: random.Random) -> str:
    at = rng.choice([n for n, letter in enumerate(text) if letter.isalpha()])
    return text[:at] + text[at + 1 :]


def dropped_word(text: str, rng: random.Random) -> str:
    words = text.split()
    words.pop(rng.randrange(len(words)))
    return " ".join(words)


EDITS: dict[str, Edit] = {
    "case and punctuation": lambda text, rng: text.title() + "?",
    "a word added": lambda text, rng: rng.choice([f"{text} please", f"hey {text}"]),
    "a letter dropped": typo,
    "a word dropped": dropped_word,
}


def planted(folder: Path, clinc: Path) -> None:
    """A finding is false if it was not planted, although many of those are real repeats in the data."""
    rows = [json.loads(line) for line in clinc.read_text(encoding="utf-8").splitlines()]
    cases = [{"input": row["text"], "expected": row["intent"], "category": row["domain"]} for row in rows]

    def overlap_of(records: list[dict]) -> Overlap:
        return Overlap(load_cases(write(folder / "clinc.jsonl", records), base=folder, task=task).frame)

    clean = overlap_of(cases)
    groups = clean.duplicates()
    print(f"unplanted: {len(groups)} near-duplicate groups, {sum(map(len, groups))} of {len(cases)} cases")
    for name, edit in EDITS.items():
        rng = random.Random(name)
        chosen = rng.sample(range(len(cases)), PLANTED)
        copies = [{**cases[n], "input": edit(cases[n]["input"], rng)} for n in chosen]
        group_of = {n: k for k, group in enumerate(overlap_of(cases + copies).duplicates()) for n in group}
        twins = sum(group_of.get(n, -1) == group_of.get(len(cases) + k) for k, n in enumerate(chosen))

        examples = "\n".join(f"Q: {copy['input']}\nIntent: {copy['expected']}" for copy in copies)
        system = f"Name the intent of the message.\n{examples}"
        shown = clean.in_prompts((n, case["input"], [system, case["input"]]) for n, case in enumerate(cases))
        trained = clean.in_texts(copy["input"] for copy in copies)
        print(
            f"{name}, of {PLANTED}: near-duplicates {twins}; "
            f"in the prompt {len(shown & {*chosen})} (false {len(shown - {*chosen})}); "
            f"in training data {len(trained & {*chosen})} (false {len(trained - {*chosen})})"
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        staging(Path(name))
        scaling(Path(name))
        if sys.argv[1:]:
            planted(Path(name), Path(sys.argv[1]))


if __name__ == "__main__":
    main()
