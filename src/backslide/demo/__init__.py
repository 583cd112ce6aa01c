"""The demo: a small support bot, and recordings of a real model for it to talk to."""

from pathlib import Path

DATA = Path(__file__).parents[1] / "data" / "demo"
SHOP = DATA / "shop"
PROMPTS = {
    "before": SHOP / "prompt.txt",
    "reworded": DATA / "prompt_reworded.txt",  # a harmless edit
    "after": DATA / "prompt_edited.txt",  # a harmful one
}
RECORDINGS = DATA / "recordings.jsonl"
