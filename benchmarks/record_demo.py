"""Remake the demo's recordings: every case under both prompts, with every reply kept as it came.

Serve the model with llama.cpp, with a slot for each reply, then run this:

    llama-server -m smollm2-1.7b-instruct-q4_0.gguf --alias SmolLM2-1.7B-Instruct -np 16 --kv-unified -c 8192
    python benchmarks/record_demo.py http://127.0.0.1:8080/v1

A request's replies are drawn as one batch, and `batch_ms` is the time that the whole batch took.
"""

import argparse
import csv
import json
import os
import runpy
import time

import httpx

from backslide.demo import PROMPTS, RECORDINGS, SHOP
from backslide.demo.recordings import request_key

# llama.cpp's own defaults for top_k and min_p are switched off: temperature alone shapes the draw.
PLAIN_SAMPLING = {"top_p": 1, "top_k": 0, "min_p": 0}


def record(client: httpx.Client, body: dict, replies: int) -> dict:
    # `usage` does not count each choice's tokens. Its log probabilities do.
    asked = {**body, **PLAIN_SAMPLING, "n": replies, "logprobs": True, "top_logprobs": 1}
    started = time.perf_counter()
    response = client.post("chat/completions", json=asked).raise_for_status().json()
    return {
        "key": request_key(body),
        "prompt_tokens": response["usage"]["prompt_tokens"],
        "batch_ms": round((time.perf_counter() - started) * 1000),
        "replies": [
            {
                "text": choice["message"]["content"],
                "tokens": len(choice["logprobs"]["content"]),
                "finish_reason": choice["finish_reason"],
            }
            for choice in response["choices"]
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url", help="the server's OpenAI-compatible address")
    parser.add_argument("--model", default="SmolLM2-1.7B-Instruct")
    parser.add_argument("--publisher", default="HuggingFaceTB")
    parser.add_argument("--licence", default="Apache-2.0")
    parser.add_argument("--runtime", default="llama.cpp on one CPU core, Q4_0 weights")
    parser.add_argument("--replies", type=int, default=16, help="for each case and prompt")
    about = vars(parser.parse_args())
    url = about.pop("url")

    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    bot = runpy.run_path(str(SHOP / "bot.py"))
    with (SHOP / "cases.csv").open(encoding="utf-8", newline="") as file:
        cases = list(csv.DictReader(file))

    lines = [{**about, "sampling": {**bot["SAMPLING"], **PLAIN_SAMPLING}}]
    with httpx.Client(base_url=url, timeout=600) as client:
        for name, path in PROMPTS.items():
            for case in cases:
                messages = bot["conversation"](path.read_text(encoding="utf-8"), case["question"])
                body = {"model": about["model"], "messages": messages, **bot["SAMPLING"]}
                lines.append({"prompt": name, "case": case["id"], **record(client, body, about["replies"])})
                print(name, case["id"], lines[-1]["batch_ms"], lines[-1]["replies"][0], flush=True)
    RECORDINGS.write_text("".join(json.dumps(line) + "\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main()
