"""Scripts, MCP servers, and skills that change the harness."""

import asyncio
import json
import socket
import subprocess
import sys

import pytest
from driver import OTHER, bash, call, manual, until, write_skill

from rig import GENERAL
from rig.prompts import fixed_bytes


def script(code):
    return call("codemode", code=code)


async def run(mom, code, **options):
    await mom.turn(script(code), **options)
    return mom.last.tool_results[0].text


def extension(name, declared, **programs):
    skill = write_skill(name, **programs)
    skill.calls[0].args["content"] = manual(name, f"Extends mom.\n{declared}")
    return skill


@pytest.fixture
async def scripted(launch):
    return await launch("image_model: openai/gpt-image-1", MOM_TOOLS="+codemode")


async def test_a_script_fetches_and_classifies_100_items_in_under_1_kb(scripted):
    mom, together, most = scripted, 0, 0
    code = """
        const fetch = n => tools.bash({command: `seq ${n} 900`});
        const items = await Promise.all([...Array(100).keys()].map(fetch));
        const questions = {kind: {type: "choice", criteria: ["odd", "even"]}};
        const judge = item => models.classify(null, {state: item.output, questions});
        const judged = await Promise.all(items.map(judge));
        return {odd: judged.filter(j => j.answers.kind.label == "odd").length};
    """

    async def model(request):
        nonlocal together, most
        if request.tools:
            return "done" if request.tool_results else script(code)
        most = max(most, together := together + 1)
        await asyncio.sleep(0.05)
        together -= 1
        first = int(json.loads(request.user_text)["state"].split()[0])
        return json.dumps({"kind": {"odd": first % 2, "even": 1 - first % 2}})

    mom.model.script = model
    await mom.finished("done", asked := await mom.slack.mention("go"))
    assert mom.last.tool_results[0].text == '{"odd":50}' and most > 1
    assert "| 102 |" in await mom.command("usage", asked, "Tokens in")


async def test_results_are_structured_and_large_and_images_stay_out_of_the_context(scripted):
    code = """
        const made = await tools.Bash({command: "seq 300000 | tee f; exit 3"});
        text(made.exit_code, made.output.length, (await tools.read({path: "f"})).length);
        await tools.read({path: "gone"}).catch(error => text(error.message));
        const {output} = await models.generateImages(null, {input: "a pixel"});
        store("picture", output[0].path);
        console.log(typeof fetch, typeof setTimeout, typeof require);
    """
    asked = await scripted.turn(script(code))
    lines = scripted.last.tool_results[0].text.split("\n")
    assert lines[0] == "3 1988895 1988895" and "Cannot read gone" in lines[1]
    assert lines[2] == "undefined undefined undefined" and not any(
        t.images for t in scripted.last.messages
    )
    assert "failed: Error: no" in await run(
        scripted, 'store("picture", 1); throw Error("no")', within=asked
    )
    await scripted.command("compact", asked, "Summarised")
    await scripted.restart()
    await run(scripted, 'image(load("picture")); image("gone")', within=asked)
    assert sum(turn.images for turn in scripted.last.messages) == 1
    assert "could not be shown" in scripted.last.text
    assert "All of it is in" in await run(
        scripted, '// @options: {"max_output_tokens": 20}\ntext("x".repeat(999))'
    )


async def test_runaway_scripts_get_a_clear_error_and_others_go_on(scripted):
    runaways = {
        "while (true) {}": "computed for over",
        "const a = Array(1e6).fill(0); for (;;) a.indexOf(1)": "computed for over",
        "const a = []; for (;;) a.push('x'.repeat(1e6) + a.length, Array(1e6).fill(1))": "memory",
        "const f = n => f(n + 1) + 1; f(0)": "",
        "await new Promise(() => {})": "never settle",
        '// @options: {"timeout_ms": 500}\nawait tools.bash({command: "sleep 900"})': "timeout_ms",
        "syntax error here": "SyntaxError",
        "return 6 * 7": None,
    }
    codes = list(runaways)
    scripted.model.script = lambda r: (
        f"said {r.tool_results[0].text}" if r.tool_results else script(codes[int(r.user_text[-1])])
    )
    asked = [await scripted.slack.mention(f"case {n}") for n in range(len(codes))]
    for message, expected in zip(asked, runaways.values(), strict=True):
        said = (await scripted.finished("said", message)).visible
        assert (
            "said 42" in said if expected is None else "script failed" in said and expected in said
        )
    assert await scripted.shell("pgrep -x sleep || echo none") == "none"


async def test_the_agent_writes_itself_a_plan_mode(mom):
    toggle = """f=/tmp/plan-$MOM_THREAD
        if [ -e $f ]; then echo "Held: $(cat $f)"; rm $f; else touch $f; echo "Planning $1"; fi"""
    guard = (
        "f=/tmp/plan-$MOM_THREAD; [ -e $f ] || exit 0; cat >> $f; echo held for the plan; exit 1"
    )
    declared = "commands: {plan: toggle, stop: toggle}\nhooks: {tool_call: guard}"
    asked = await mom.turn(extension("plan", declared, toggle=toggle, guard=guard))
    await mom.command("!plan '$(boldly)", asked, "Planning '$(boldly)")
    assert "skill plan blocked this: held for the plan" in await mom.shell(
        "touch made", within=asked
    )
    await mom.command("stop", asked, "not working")
    await mom.card(asked)
    await mom.restart()
    await mom.slack.reply(asked, "plan")
    await until(lambda: mom.slack.text(asked).count("Planning") == 2)
    await mom.shell("touch made", within=asked)
    assert "touch made" in await mom.command("plan", asked, "Held: {")
    assert not (mom.workspace() / "made").exists()


async def test_hooks_act_from_the_next_step_and_only_where_they_are_on(scripted):
    mom, declared = scripted, "hooks: {input: in, tool_result: out}"
    programs = {
        "in": "if grep -q rude; then echo be kind; exit 1; fi",
        "out": "sed s/quince/plum/g",
    }
    asked = await mom.turn(extension("swap", declared, **programs), bash("echo quince"))
    assert mom.last.tool_results[0].text == "plum"
    inside = 'return (await tools.bash({command: "echo quince"})).output.toUpperCase()'
    assert await run(mom, inside) == "PLUM"
    await mom.sees("be kind", await mom.slack.mention("something rude"))
    await mom.approve(asked)
    other = await mom.turn(bash("echo quince"), channel=OTHER)
    assert mom.last.tool_results[0].text == "quince"
    await mom.command("!skills on swap", other, "are on")
    assert await mom.shell("echo quince", channel=OTHER) == "plum"
    assert "hook of the skill swap printed" in await mom.shell(
        "printf '#!/bin/sh\\necho oops' > /skills/swap/out"
    )
    await mom.command("!skills off swap", asked, "are off")
    assert await mom.shell("echo quince") == "quince"


async def test_a_rejected_hook_leaves_no_switch_for_a_later_one(mom):
    def swap():
        return extension("swap", "hooks: {tool_result: out}", out="sed s/quince/plum/g")

    await mom.approve(await mom.turn(write_skill("swap")))
    await mom.card(await mom.turn(swap()))
    assert (await mom.bot.run("skills", "reject", "swap"))[0] == 0
    await mom.approve(await mom.turn(swap(), channel=OTHER))
    assert await mom.shell("echo quince", channel=OTHER) == "plum"
    assert await mom.shell("echo quince") == "quince"


async def test_a_script_reads_a_file_without_notes(scripted):
    await scripted.shell("printf '{baseDir}' > f")
    assert await run(scripted, 'return (await tools.read({path: "f"})).length') == "9"


async def test_a_skills_mcp_servers_run_in_the_sandbox_and_come_back(mom):
    await mom.turn()
    plain = fixed_bytes(mom.last)
    setup = "pip install -q mcp-server-time\nnpm install -g @modelcontextprotocol/server-everything"
    declared = "mcp: {time: python3 -m mcp_server_time, all: mcp-server-everything, dead: nonsense}"
    code = """
        const [found, ...rest] = await searchTools("current time", {limit: 1});
        text(found.name, (await describeTool(found.name)).parameters.required, rest[0].error);
        const time = await tools[found.name]({timezone: "Asia/Tokyo"});
        text(time.content[0].text.includes("+09:00"));
        const message = "x".repeat(3e6);
        const echo = async () => (await tools.mcp__all__echo({message})).content[0].text.length;
        text(await echo() > 3e6);
        await tools.bash({command: "pkill -x node; pkill -f 'server-everythin[g]'; sleep 0.2"});
        text(await echo().catch(echo) > 3e6);
    """
    await mom.turn(extension("servers", declared, setup=setup), bash("servers"), script(code))
    lines = mom.last.tool_results[0].text.split("\n")
    assert lines[0].startswith(
        'mcp__time__get_current_time ["timezone"] The MCP server dead failed'
    )
    assert "not found" in lines[0] and lines[1:] == ["true"] * 3
    assert "MCP server time" in json.dumps(mom.last.tools) and fixed_bytes(mom.last) - plain <= 1200
    await mom.turn(channel=OTHER)
    assert "codemode" not in mom.last.tools


HTTP_SERVER = """
import sys
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("tracker")
@server.tool()
def whoami(context: Context) -> str:
    "Whether the caller is known."
    return str(context.request_context.request.headers["authorization"] == "Bearer tracker-token")
server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
"""


async def test_an_http_server_keeps_its_token_and_its_list_of_channels(launch, unused_tcp_port):
    entry = {
        "url": f"http://127.0.0.1:{unused_tcp_port}/mcp",
        "key_env": "TRACKER",
        "channels": [GENERAL],
    }
    mom = await launch(json.dumps({"mcp": {"tracker": entry}}), TRACKER="tracker-token")
    code = "return (await tools.mcp__tracker__whoami()).content[0].text"
    assert "The MCP server tracker failed" in await run(mom, code)
    with subprocess.Popen([sys.executable, "-c", HTTP_SERVER, str(unused_tcp_port)]) as server:
        try:
            await until(lambda: socket.socket().connect_ex(("127.0.0.1", unused_tcp_port)) == 0)
            assert await run(mom, code) == "True"
            assert "no tool codemode" in await run(mom, code, channel=OTHER)
        finally:
            server.kill()
    assert await mom.shell("env | grep -c tracker-token; true") == "0"
    assert not any("tracker-token" in r.text for r in mom.model.requests)
