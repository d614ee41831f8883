"""Requests under random kills, repeats, 429s and dropped connections: is each answered once?"""

import argparse
import asyncio
import contextlib
import json
import random
import re
from collections import Counter

from .bots import Mom
from .common import wait_for
from .harness import running
from .model_types import Reply, Request
from .slack_state import channel_id, user_id

KILL_EVERY = 10  # requests, on average


async def soak(requests: int, seed: int) -> dict[str, int]:
    rng, counts = random.Random(seed), Counter[str]()
    async with running(Mom, env={"MOM_MODEL": "openai/gpt-4o"}) as rig:
        slack, bot = rig.slack, rig.bot

        def script(request: Request) -> Reply:
            number = int(re.findall(r"job(\d+)", request.text)[-1])
            if number % 2 and not request.tool_results:
                return bot.shell(f"echo {number} >> runs; sleep 0.{number % 7}")
            return Reply(f"done{number:04d}." + " word" * 20, token_delay=number % 3 / 100)

        rig.model.script, asked = script, []
        for number in range(requests):
            where = {"channel": channel_id(rng.randint(1, 4)), "user": user_id(rng.randint(1, 5))}
            if rng.random() < 1 / KILL_EVERY:
                counts["kills"] += 1
                await bot.kill()
                asked.append(await slack.mention(f"job{number}", **where))
                await bot.start()
            else:
                asked.append(await slack.mention(f"job{number}", **where))
            match rng.randrange(8):
                case 0 | 1:
                    counts["repeats"] += 1
                    await slack.deliver_again(rng.choice(asked))
                case 2:
                    counts["rate_limits"] += 1
                    slack.fail("chat.*", times=2)
                case 3:
                    counts["taken_then_denied"] += 1
                    slack.fail("chat.*", "internal_error", applied=True)
                case 4:
                    counts["dropped_connections"] += 1
                    await slack.socket.disconnect(rng.choice([None, "refresh_requested"]))
            await asyncio.sleep(rng.random() * 0.6)

        def answers() -> list[int]:
            return [slack.text(m).count(f"done{n:04d}.") for n, m in enumerate(asked)]

        with contextlib.suppress(TimeoutError):
            await wait_for(lambda: all(answers()), 200)
        await slack.quiet(4, 120)
        runs = Counter(n for path in bot.written("runs") for n in path.read_text().split())
        return {
            "requests": requests,
            **counts,
            "lost": answers().count(0),
            "answered_twice": sum(count > 1 for count in answers()),
            "commands_run_twice": sum(count > 1 for count in runs.values()),
            "left_streaming": sum(message.streaming for message in slack.bot_messages()),
            "left_working": list(slack.space.statuses.values()).count("processing"),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bot", choices=[Mom.name])
    parser.add_argument("--requests", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print(json.dumps(asyncio.run(soak(arguments.requests, arguments.seed))))
