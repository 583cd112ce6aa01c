from application import CONCURRENCY, SAMPLES, answer, rows
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

cases = [Case(name=row["id"], inputs=row["question"], expected_output=row["expected"]) for row in rows()]
dataset = Dataset(name="bench", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(answer, max_concurrency=CONCURRENCY, repeat=SAMPLES, progress=False)
assert len(report.cases) == SAMPLES * len(cases)
assert report.averages().assertions == 1
