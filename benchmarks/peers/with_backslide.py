from application import CONCURRENCY, SAMPLES, answer, rows

from backslide import Case, Suite, graders

cases = [
    Case(row["id"], row["category"], {"question": row["question"]}, {"output": row["expected"]})
    for row in rows()
]
suite = Suite("bench", cases, answer, [graders.exact_match()], samples=SAMPLES, concurrency=CONCURRENCY)
