from application import CONCURRENCY, answer

from backslide import Suite, graders

suite = Suite("bench", "cases.jsonl", answer, [graders.exact_match()], samples=3, concurrency=CONCURRENCY)
