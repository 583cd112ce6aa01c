from backslide import Case, Suite


def test_large_inputs_and_outputs_are_stored_whole_and_shown_short(project, cli, sql):
    cell = "x" * 200_000
    project(cases__csv=f"id,text\nwide,{cell}\n")

    def task(text):
        return text * 150 if text == cell else text * 100_000

    cases = ["cases.csv", *(Case(str(n), inputs={"text": "y"}) for n in range(400))]
    whole = lambda case, output: len(output) in (100_000, 30_000_000)  # noqa: E731
    report = Suite("s", cases, task, [whole], samples=1, file=project() / "suite.py").run(direct=True)
    assert report.to_dict()["pass_rate"] == 1
    assert sql("select count(*) as n, sum(length(output)) as size from samples") == [
        {"n": 401, "size": 70_000_000}
    ]
    shown = cli("show", "--case", "wide").out
    assert (len(shown) < 10_000, "29,998,000 more characters" in shown) == (True, True)


def test_shards_add_up_to_each_sample_once(project, sql):
    cases = [Case(str(n), f"kind {n % 500}", {"n": n}) for n in range(5000)]
    report = Suite("s", cases, lambda n: n, [lambda case, output: output % 4 > 0]).run(direct=True)
    assert (report.to_dict()["pass_rate"], len(report.to_dict()["categories"])) == (0.75, 500)
    assert sql("select count(*) as n, count(distinct (case_id, sample)) as once from samples") == [
        {"n": 15000, "once": 15000}
    ]
    assert len(str(report).splitlines()) < 50
