import asyncio

from application import CONCURRENCY, SAMPLES, answer, rows


async def main() -> None:
    jobs = (row for row in rows() for _ in range(SAMPLES))

    async def work() -> None:
        for row in jobs:
            assert await answer(row["question"]) == row["expected"]

    await asyncio.gather(*(work() for _ in range(CONCURRENCY)))


asyncio.run(main())
