import io
import json
import time
import zipfile

import openpyxl
import polars as pl
import pytest

from backslide import Case, InputError
from backslide.cases.load import load_cases
from backslide.cases.readers import files as read_module
from backslide.cases.readers import sizes

CLEAN = [Case("a1", inputs={"input": "Größe?"}, expect={"output": "3,5"})]
TABLE = 'id,input,expected\na1,Größe?,"3,5"\n'
OBJECT = '{"id": "a1", "input": "Größe?", "expected": "3,5"}'


def workbook(*sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"S{number}")
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


SAVED = {
    "bom and semicolons": ("c.csv", b"\xef\xbb\xbf" + "id;input;expected\r\na1;Größe?;3,5".encode()),
    "sep line": ("c.csv", "sep=;\nid;input;expected\na1;Größe?;3,5\n"),
    "unicode text": ("c.tsv", "id\tinput\texpected\r\na1\tGröße?\t3,5\r\n".encode("utf-16")),
    "tabs in a csv": ("c.CSV", "id\tinput\texpected\na1\tGröße?\t3,5\n"),
    "title": ("c.csv", "Support cases, March\n,,\n" + TABLE),
    "title that is a column's name": ("c.csv", "Input\n\n" + TABLE),
    "notes above": ("c.csv", "Category,refunds,\nOwner:,Ann,me\n\n" + TABLE),
    "empty rows and columns": ("c.csv", 'id,input,expected,,\n\n,,,,\na1,Größe?,"3,5",,\n \n'),
    "headers": ("c.csv", ' ID ,Input,Expected Output\na1,Größe?,"3,5"\n'),
    "padded": ("c.csv", 'id, input, expected\na1, Größe?, "3,5"\n'),
    "index column": ("c.csv", ',id,input,expected\n0,a1,Größe?,"3,5"\n'),
    "old mac": ("c.csv", TABLE.replace("\n", "\r")),
    "flat columns": ("c.csv", 'id,inputs.input,expect.output\na1,Größe?,"3,5"\n'),
    "jsonl": ("c.jsonl", f"\ufeff\r\n{OBJECT}\r\n\r\n"),
    "array in a jsonl": ("c.jsonl", f"[\n{OBJECT}\n]"),
    "one case": ("c.json", OBJECT),
    "wrapped": ("c.json", f'{{"name": "x", "cases": [{OBJECT}]}}'),
    "yaml": ("c.yaml", "# notes\ncases:\n  - id: a1\n    input: Größe?\n    expected: 3,5\n"),
    "yaml merge": ("c.yml", "base: &b {expected: '3,5'}\ncases:\n- <<: *b\n  id: a1\n  input: Größe?\n"),
    "xlsx": (
        "c.xlsx",
        workbook(
            [["Read me"], ["Fill in S1"]],
            [["Title"], [], ["ID", "Input", "Expected"], ["a1", "Größe?", "3,5"]],
        ),
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(read, name):
    assert read(*SAVED[name]) == CLEAN


def test_cells_stay_the_text_that_was_typed(read):
    [case] = read("c.csv", "id,input,expected,note\n007, 1.10 ,NA,true\n")
    assert case == Case("007", inputs={"input": " 1.10 "}, expect={"output": "NA"}, metadata={"note": "true"})


def test_quotes_commas_and_line_breaks_stay_in_their_cell(read):
    text = (
        'input,expected\n"one\r\ntwo","Lyon, France"\n5" pipe,a\n"Hi" she said,"b,c"\n' + "x" * 200_000 + ",d"
    )
    assert [(case.inputs["input"], case.expect["output"]) for case in read("c.csv", text)] == [
        ("one\r\ntwo", "Lyon, France"),
        ('5" pipe', "a"),
        ('"Hi" she said', "b,c"),
        ("x" * 200_000, "d"),
    ]


@pytest.mark.parametrize("title", ["", "Export, March\n", "Export;\n"])
def test_a_table_with_no_known_column_is_still_split_rightly(read, title):
    cases = read("c.csv", title + "text;label\nhi, there, you;category\nyo, x, y;b\n")
    assert [case.metadata["text"] for case in cases] == ["hi, there, you", "yo, x, y"]


def test_a_single_column_may_hold_other_separators(read):
    cases = read("c.csv", "input\na;b\ncategory\nc|d\n")
    assert [case.inputs["input"] for case in cases] == ["a;b", "category", "c|d"]


def test_a_case_that_reads_like_a_header_is_still_a_case(read):
    assert len(read("c.csv", "input,notes\nfirst,x\nid,category\n")) == 2


def test_line_separators_and_templates_in_text_are_untouched(read):
    text = "Why\u2028does {{ total }} {% if %} {0} $HOME <b> file:///etc/hosts"
    assert read("c.jsonl", json.dumps({"input": text}, ensure_ascii=False))[0].inputs == {"input": text}


def test_yaml_follows_version_1_2(read):
    text = "- {input: x, expected: no, country: NO, slot: 12:30, flag: true,"
    text += " day: 2024-01-02, zip: 02134, n: 1.50}"
    [case] = read("c.yaml", text)
    assert case.expect == {"output": "no"}
    assert case.metadata == {
        "country": "NO",
        "slot": "12:30",
        "flag": True,
        "day": "2024-01-02",
        "zip": "02134",
        "n": 1.5,
    }
    assert [(c.id, c.expect) for c in read("c.yaml", "- {id: 1.10, expected: 2.50}")] == [
        ("1.10", {"output": "2.50"})
    ]


def test_long_integers_keep_their_digits(read):
    [case] = read("c.jsonl", '{"id": 123456789012345678901234, "input": 9007199254740993, "note": NaN}')
    assert (case.id, case.inputs, case.metadata) == (
        "123456789012345678901234",
        {"input": 9007199254740993},
        {},
    )


def test_workbook_cells_are_text_and_rows_keep_their_numbers(read, refusal):
    [case] = read("c.xlsx", workbook([["id", "input", "expected", "must_pass"], ["007", 12, "NA", True]]))
    assert case == Case("007", inputs={"input": "12"}, expect={"output": "NA"}, must_pass=True)
    message = refusal("c.xlsx", workbook([[], [], ["id", "input"], ["a", "x"], [], ["a", "y"]]))
    assert message.startswith('c.xlsx, row 6: the id "a" is already used in row 4.')


def test_a_workbook_error_cell_is_not_read_as_empty(refusal):
    assert "row 2" in refusal("c.xlsx", workbook([["input", "expected"], ["x", "#DIV/0!"]]))


def test_all_problems_are_reported_together(refusal):
    text = 'id,input,holdout\na,"two\nlines",\nb,x,y,z\nc,x,perhaps\na,x,\nd\n'
    assert [line.split(": ")[0] for line in sorted(refusal("c.csv", text).splitlines())] == [
        "c.csv, row 3 (line 4)",
        "c.csv, row 4 (line 5)",
        "c.csv, row 5 (line 6)",
        "c.csv, row 6 (line 7)",
    ]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("c.csv", "input\nok\nGröße\n".encode("cp1252"), "c.csv, row 3: the text after"),
        (
            "c.csv",
            "input\nit’s\n".encode("cp1252"),
            'Windows-1252. Save the file as UTF-8 (in Excel, "CSV UTF-8")',
        ),
        ("c.csv", 'input,expected\n"open,a\nb,c\n', "row 2: a quote mark opens a cell"),
        ("c.csv", "input,Input\na,b\n", 'the column "input" twice'),
        ("c.csv", "input,expected\n", "there are no cases"),
        ("c.jsonl", '{"input": "a"}\n{"input": \n', "line 2: this is not JSON"),
        ("c.jsonl", '{"input": "a"}\n"text"\n', 'line 2: "text" is not a case'),
        ("c.jsonl", '{"input": "\\ud800"}\n', "line 1: it holds half of a Unicode character"),
        ("c.jsonl", '{"expected": "a", "expect": {"output": "b"}}', 'a second value for "output"'),
        ("c.json", '[{"input": "a", "input": "b"}]', 'the key "input" has two values'),
        ("c.yaml", "- input: a\n  expected: b\n  input: c\n", 'line 3: the key "input" has two values'),
        ("c.yaml", "- input: {{ name }}\n", "line 1: a key must be text"),
        ("c.yaml", "- input: !!python/name:os.system x\n", "line 1: the tag"),
        ("c.xlsx", "not a workbook", "not a readable workbook"),
        ("c.parquet", "not Parquet", "not a readable Parquet file"),
        ("c.txt", "input\na\n", "this kind of file cannot be read"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(refusal, name, content, words):
    assert words in refusal(name, content)


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("c.jsonl", '{"input": ' + "[" * 300 + "]" * 300 + "}", "levels deep"),
        ("c.jsonl", '{"input": ' + "[" * 100_000 + "]" * 100_000 + "}", "levels deep"),
        ("c.json", "[" * 100_000, "levels deep"),
        ("c.yaml", "[" * 100_000, "levels deep"),
        ("c.yaml", LAUGHS, "aliases expand"),
        ("c.csv", ",".join(f"c{n}" for n in range(5000)) + "\n", "more than 1,000 columns"),
        ("c.jsonl", "oops\n" * 500_000, "Stopped reading after 10,000 problems"),
        ("c.jsonl", '{"input": "' + "x" * 32_000_001 + '"}', "more than 32,000,000 bytes"),
    ],
    ids=range(8),
)
def test_input_past_a_limit_is_refused_quickly(refusal, name, content, words):
    start = time.process_time()
    assert words in refusal(name, content)
    assert time.process_time() - start < 3


def test_files_past_the_size_limit_are_not_read(refusal, monkeypatch):
    monkeypatch.setattr(read_module, "MAX_FILE_BYTES", 5000)
    monkeypatch.setattr(sizes, "MAX_FILE_BYTES", 5000)
    assert "the limit is 5,000" in refusal("c.csv", "input\n" * 1000)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", "0" * 100_000)
    assert "unpacks to more than" in refusal("c.xlsx", packed.getvalue())


def test_folders_globs_and_lists(write, tmp_path):
    write("set [1]/b.jsonl", '{"id": "b"}')
    write("set [1]/a.csv", "id\na\n")
    for ignored in ("set [1]/~$a.xlsx", "set [1]/README.md", "set [1]/files/c.json"):
        write(ignored, "?")
    for source in ("set [1]", "*/[ab].*", ["set [1]/a.csv", tmp_path / "set [1]"]):
        dataset = load_cases(source, base=tmp_path)
        assert dataset.frame["case_id"].to_list() == ["a", "b"]
        assert [path.name for path in dataset.files] == ["a.csv", "b.jsonl"]
    with pytest.raises(InputError, match=r"item 2: the id \"a\" is already used in set \[1\]/a.csv, row 2"):
        load_cases(["set [1]", Case("a")], base=tmp_path)
    with pytest.raises(InputError, match=r"missing\.csv: no case file"):
        load_cases(["set [1]", "missing.csv"], base=tmp_path)


def test_frames_and_parquet_keep_their_values(tmp_path):
    frame = pl.DataFrame({"id": [1, 2], "input": [b"\x00", b"\x01"], "expected": [7, None]})
    frame.write_parquet(tmp_path / "c.parquet")
    for source in (frame, frame.lazy(), frame.to_pandas(), "c.parquet"):
        assert load_cases(source, base=tmp_path).cases([0, 1]) == [
            Case("1", inputs={"input": b"\x00"}, expect={"output": 7}),
            Case("2", inputs={"input": b"\x01"}),
        ]


PUBLISHED = {
    "banking77/test.csv": 3080,
    "peer_cases/promptfoo/simple-test.csv": 3,
    "peer_cases/promptfoo/self-grading.csv": 10,
    "peer_cases/promptfoo/csv-metadata.csv": 3,
    "peer_cases/promptfoo/tests1.yaml": 6,
    "peer_cases/openai_evals/math_logic.jsonl": 10,
    "peer_cases/inspect/security_guide.jsonl": 16,
    "peer_cases/inspect/theory_of_mind.jsonl": 100,
    "peer_cases/inspect/biology_qa.jsonl": 20,
    "peer_cases/inspect/samples.csv": 1,
    "peer_cases/pydantic_evals/time_range_v2.yaml": 10,
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_public_files_load_with_their_counts(shared, name):
    assert len(load_cases(name, base=shared)) == PUBLISHED[name]


def test_banking77_keeps_its_texts_and_categories(shared):
    dataset = load_cases("banking77/test.csv", base=shared, task=lambda text: text)
    texts = {case.inputs["text"] for case in dataset.cases(range(3080))}
    assert (len(texts), sum("\n" in text for text in texts)) == (3080, 3)
    assert dataset.frame["category"].value_counts()["count"].to_list() == [40] * 77
