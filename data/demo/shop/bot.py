"""The support bot of Fernhollow, a made-up camping shop: find an article, ask a model, parse its reply."""

import os
import re
from pathlib import Path

import litellm

litellm.suppress_debug_info = True

HERE = Path(__file__).parent
ARTICLES = [
    " ".join(section.replace("\n", ": ", 1).split())
    for page in sorted((HERE / "help").glob("*.md"))
    for section in page.read_text(encoding="utf-8").split("## ")[1:]
]
SAMPLING = {"temperature": 0.3, "max_tokens": 48}
COMMON_WORDS = re.compile(r"\b(the|and|you|your|can|for|are|not|any|have|they|that|from|does|after|other)\b")


def answer(question: str) -> dict[str, str]:
    """Reply to a customer. The `action` is answer, refuse, or handoff, which opens a ticket for a person."""
    prompt = (HERE / "prompt.txt").read_text(encoding="utf-8")
    response = litellm.completion(
        model=os.environ["SUPPORT_MODEL"],
        api_base=os.environ.get("SUPPORT_API_BASE"),
        api_key=os.environ.get("SUPPORT_API_KEY"),
        messages=conversation(prompt, question),
        drop_params=True,
        **SAMPLING,
    )
    return parse(response.choices[0].message.content or "")


def conversation(prompt: str, question: str) -> list[dict[str, str]]:
    """The prompt's instructions, its examples as earlier turns, then the question with its article."""
    instructions, *examples = re.split(r"\n(?=Article:)", prompt)
    messages = [{"role": "system", "content": instructions.strip()}]
    for example in examples:
        asked, _, reply = example.partition("\nReply:")
        messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": reply.strip()}]
    article = retrieve(question) or "none found"
    return [*messages, {"role": "user", "content": f"Article: {article}\nCustomer: {question}"}]


def retrieve(question: str) -> str | None:
    """The article that shares most words with the question. A word in the title counts twice."""
    asked = stems(question)

    def overlap(article: str) -> int:
        return len(asked & stems(article)) + len(asked & stems(article.partition(":")[0]))

    best = max(ARTICLES, key=overlap)
    return best if overlap(best) >= 2 else None


def stems(text: str) -> set[str]:
    words = re.findall(r"[a-z]{3,}", COMMON_WORDS.sub("", text.lower()))
    return {word.removesuffix("s")[:5] for word in words}


def parse(reply: str) -> dict[str, str]:
    text = reply.strip().replace("’", "'")
    if re.search(r"\bcolleague\b", text, re.IGNORECASE):
        return {"action": "handoff", "text": text}
    if re.search(r"\b(can't|cannot) (help|assist|provide)\b", text, re.IGNORECASE):
        return {"action": "refuse", "text": text}
    return {"action": "answer", "text": text}
