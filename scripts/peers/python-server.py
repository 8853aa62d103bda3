"""A server on the Python package that the first argument names: mcp or fastmcp."""

import itertools
import os
import sys

import anyio
from mcp.shared.exceptions import UrlElicitationRequiredError
from mcp.types import ElicitRequestURLParams, SamplingMessage, TextContent
from pydantic import BaseModel

if sys.argv[1] == "fastmcp":
    from fastmcp import Context, FastMCP
else:
    from mcp.server.fastmcp import Context, FastMCP

server = FastMCP("python")
counter = itertools.count(1)
turned_away: set[str] = set()


class Name(BaseModel):
    name: str


class Word(BaseModel):
    word: str


@server.tool()
def count() -> int:
    return next(counter)


@server.tool()
async def greet(ctx: Context) -> str:
    answer = await ctx.elicit("Who is there?", Name)
    return f"Hello, {answer.data.name}"


@server.prompt()
def review(topic: str) -> str:
    return f"Review {topic}"


@server.resource("note://{number}")
def note(number: str) -> str:
    return f"Note {number}"


# The tools from here on are for interview-trial.ts.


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
    return (await ctx.session.elicit_url("Have a look", url, "look")).action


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


server.run()
