"""A legacy server on the Python SDK 1.x, with the tools of test/servers/interview.mjs and a few more."""

import os

import anyio
from mcp.server.fastmcp import Context, FastMCP
from mcp.shared.exceptions import UrlElicitationRequiredError
from mcp.types import ElicitRequestURLParams, SamplingMessage, TextContent
from pydantic import BaseModel

server = FastMCP("python-interview", log_level="ERROR")
turned_away: set[str] = set()


class Word(BaseModel):
    word: str


@server.tool()
def pid() -> str:
    return str(os.getpid())


@server.tool()
async def interview(who: str, ctx: Context) -> str:
    first = await ctx.elicit(f"first {who}", Word)
    message = SamplingMessage(role="user", content=TextContent(type="text", text=f"second {who}"))
    second = await ctx.session.create_message([message], max_tokens=9)
    return f"{who}: {first.data.word}, {second.content.text}"


@server.tool()
async def roots(ctx: Context) -> str:
    return ", ".join(str(root.uri) for root in (await ctx.session.list_roots()).roots)


@server.tool()
async def visit(url: str, ctx: Context) -> str:
    return (await ctx.elicit_url("Have a look", url, "look")).action


@server.tool()
def pay(url: str) -> str:
    if url in turned_away:
        return "paid"
    turned_away.add(url)
    raise UrlElicitationRequiredError([ElicitRequestURLParams(message="Sign in", url=url, elicitationId="login")])


@server.tool()
async def work(ctx: Context) -> str:
    await ctx.report_progress(1, 2)
    await ctx.session.send_log_message("warning", "halfway")
    return "worked"


@server.tool()
async def hang(ctx: Context) -> str:
    await ctx.report_progress(0)
    return await anyio.sleep_forever()


@server.prompt()
def greet(name: str) -> str:
    return f"Greet {name}"


@server.resource("note://{number}")
def note(number: str) -> str:
    return f"Note {number}"


server.run()
