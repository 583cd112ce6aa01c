"""A model provider on loopback that costs as little CPU as it can. It answers with the prompt in upper case."""

import asyncio
import json
import random
import sys


def delay(prompt: str, uneven: bool) -> float:
    """50 ms, or a log-normal time with a median of 0.4 s that is the same for each tool."""
    return min(4.0, random.Random(prompt).lognormvariate(-0.9, 0.8)) if uneven else 0.05


async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while head := (await reader.readuntil(b"\r\n\r\n")).lower():
            size = int(head.partition(b"content-length:")[2].split()[0])
            request = json.loads(await reader.readexactly(size))
            prompt = request["messages"][-1]["content"]
            await asyncio.sleep(delay(prompt, b"/uneven/" in head))
            message = {"role": "assistant", "content": prompt.upper()}
            reply = {
                "id": "reply",
                "object": "chat.completion",
                "created": 1,
                "model": "gpt-4o-mini-2024-07-18",
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15},
            }
            body = json.dumps(reply).encode()
            writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n")
            writer.write(b"content-length: %d\r\n\r\n%s" % (len(body), body))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main() -> None:
    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
