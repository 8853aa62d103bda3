"""A server on the Python package that the first argument names: mcp or fastmcp."""

import itertools
import sys

from pydantic import BaseModel

if sys.argv[1] == "fastmcp":
    from fastmcp import Context, FastMCP
else:
    from mcp.server.fastmcp import Context, FastMCP

server = FastMCP("python")
counter = itertools.count(1)


class Name(BaseModel):
    name: str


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


server.run()
