import json
import random

import pytest

from backslide import Case
from backslide.cases.load import load_cases
from backslide.curation.overlap import Overlap

REFUND = "How long does a refund take to reach my credit card?"
PARCEL = "My parcel was left outside and the rain ruined it"


@pytest.fixture
def overlap(tmp_path):
    def overlap(*cases):
        made = [case if isinstance(case, Case) else Case(inputs={"q": case}) for case in cases]
        return Overlap(load_cases(made, base=tmp_path).frame)

    return overlap


def test_near_duplicates_are_grouped(overlap):
    found = overlap(
        REFUND, PARCEL, REFUND.upper()[:-1], "So " + REFUND, "退款需要多长时间到账", "退款需要多长时间到账？"
    )
    assert found.duplicates() == [[0, 2, 3], [4, 5]]


def test_other_figures_answers_or_settings_make_other_cases(overlap):
    sums = [f"Please work out for me what {problem} comes to" for problem in ("12+3", "12+4", "12-3")]
    contrast = [Case(inputs={"q": f"{REFUND} {card}"}, expect={"output": card}) for card in ("Visa", "Amex")]
    settings = [Case(inputs={"q": PARCEL, "lang": lang}) for lang in ("de", "fr")]
    assert overlap(*sums, *contrast, *settings).duplicates() == []


def test_a_shared_document_or_template_is_no_likeness(overlap):
    rng = random.Random(0)
    document = " ".join("".join(rng.choices("abcdefghij", k=6)) for _ in range(300))
    asked = [REFUND, PARCEL, "Who is the author?", "When are you open?", "Can I pay in cash?", REFUND + "!"]
    assert overlap(*(Case(inputs={"doc": document, "q": q}) for q in asked)).duplicates() == [[0, 5]]
    assert overlap(*(f"{document}\nQuestion: {q}" for q in asked)).duplicates() == [[0, 5]]
    training = [f"{document}\nQuestion: {q}" for q in ("My parcel was lost by you, and I am sad", asked[2])]
    assert overlap(*(f"{document}\nQuestion: {q}" for q in asked)).in_texts(training) == {2}


@pytest.mark.parametrize(
    "example", [REFUND.lower(), REFUND.replace("credit ", ""), REFUND.replace("refund", "refnud")]
)
def test_an_example_in_the_prompt_is_a_leak_and_a_cases_own_input_is_not(overlap, example):
    asked = [REFUND, PARCEL, "cancel my order"]
    system = f"Help to cancel my order and more.\nQ: {example}\nA: Five days"
    prompts = [(row, {"q": q}, [system, f"Answer this: {q}"]) for row, q in enumerate(asked)]
    assert overlap(*asked).in_prompts(prompts) == {0}


def test_a_case_that_retrieves_itself_as_an_example_is_a_leak(overlap):
    cases = [Case(inputs={"q": q}, expect={"output": "billing"}) for q in (REFUND, PARCEL)]
    prompts = [
        (0, {"q": REFUND}, [f"{REFUND} Label: billing\n{REFUND} Label:"]),
        (1, {"q": PARCEL}, [f"Label as billing or other. {PARCEL} Again: {PARCEL}"]),
    ]
    assert overlap(*cases).in_prompts(prompts) == {0}


def test_a_short_case_leaks_only_as_a_whole_message(overlap):
    found = overlap("cancel my order", "hello")
    assert found.in_prompts([(1, {"q": "hello"}, ["Be kind", "Cancel my order.", "Done", "hello"])]) == {0}
    assert found.in_texts(["Hello!", "do not cancel my order"]) == {1}


def test_leaks_planted_in_clinc150_are_found(shared, overlap):
    texts = [json.loads(line)["text"] for line in (shared / "clinc150/test.jsonl").open()]
    planted = set(random.Random(0).sample(range(len(texts)), 200))
    found = overlap(*texts).in_texts(texts[row].title() + "?" for row in planted)
    assert planted <= found
    assert len(found - planted) <= 20
