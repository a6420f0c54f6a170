"""A server on the official SDK with the tools, prompts and resources that the conformance suite
asks for by name. Run it with a port."""

import base64
import sys
import warnings

import mcp_types as types
from mcp import MCPError
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.prompts.base import UserMessage

warnings.simplefilter("ignore")  # The legacy era's features are deprecated.
server = MCPServer("conformant", version="1", log_level="CRITICAL")

BYTES = base64.b64encode(b"not looked at").decode()
IMAGE = types.ImageContent(data=BYTES, mime_type="image/png")
AUDIO = types.AudioContent(data=BYTES, mime_type="audio/wav")
TEXT = types.TextContent(text="Some text.")


def embedded(uri="test://embedded"):
    inside = types.TextResourceContents(uri=uri, mime_type="text/plain", text="Inside.")
    return types.EmbeddedResource(resource=inside)


def form(**properties):
    schema = {"type": "object", "properties": properties}
    return {"message": "Fill this in.", "requested_schema": schema}


def question(field, kind="string"):
    params = types.ElicitRequestFormParams(**form(**{field: {"type": kind}}))
    return types.ElicitRequest(params=params)


PROMPT = {"messages": [types.SamplingMessage(role="user", content=TEXT)], "max_tokens": 10}
SAMPLE = types.CreateMessageRequest(params=types.CreateMessageRequestParams(**PROMPT))
ROOTS = types.ListRootsRequest()


def tool(name):
    return server.tool(f"test_{name}", description=name, structured_output=False)


def returning(value):
    return lambda: value


def asking(*rounds, done="Thank you."):
    """A handler that needs each round's requests answered before it is done."""

    def handler(ctx: Context):
        number = int(ctx.request_state or 0)
        if set(rounds[number]) <= set(ctx.input_responses or ()):
            number += 1
        if number == len(rounds):
            return done
        return types.InputRequiredResult(input_requests=rounds[number], request_state=str(number))

    return handler


def eliciting(**properties):
    async def handler(ctx: Context, message: str = ""):
        answer = await ctx.session.elicit_form(
            **form(**properties), related_request_id=ctx.request_id
        )
        return f"The user chose to {answer.action}: {answer.content}"

    return handler


NAME = {"user_name": question("name")}
PLAIN = {"type": "string", "enum": ["option1", "option2", "option3"]}
TITLED = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
for name, handler in {
    "simple_text": returning([TEXT]),
    "image_content": returning([IMAGE]),
    "audio_content": returning([AUDIO]),
    "embedded_resource": returning([embedded()]),
    "multiple_content_types": returning([TEXT, IMAGE, embedded()]),
    "error_handling": returning(types.CallToolResult(content=[TEXT], is_error=True)),
    "elicitation": eliciting(username={"type": "string"}, email={"type": "string"}),
    "elicitation_sep1034_defaults": eliciting(
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    ),
    "elicitation_sep1330_enums": eliciting(
        untitledSingle=PLAIN,
        titledSingle={"type": "string", "oneOf": TITLED},
        legacyEnum={**PLAIN, "enumNames": ["One", "Two", "Three"]},
        untitledMulti={"type": "array", "items": PLAIN},
        titledMulti={"type": "array", "items": {"anyOf": TITLED}},
    ),
    "input_required_result_elicitation": asking(NAME),
    "input_required_result_sampling": asking({"capital_question": SAMPLE}),
    "input_required_result_list_roots": asking({"client_roots": ROOTS}),
    "input_required_result_request_state": asking(
        {"confirm": question("ok", "boolean")}, done="state-ok"
    ),
    "input_required_result_multiple_inputs": asking(
        {**NAME, "greeting": SAMPLE, "client_roots": ROOTS}
    ),
    "input_required_result_multi_round": asking(
        {"step1": question("name")}, {"step2": question("color")}
    ),
    "input_required_result_tampered_state": asking({"confirm": question("ok", "boolean")}),
    "input_required_result_capabilities": asking({"sample": SAMPLE}),
}.items():
    tool(name)(handler)


@tool("tool_with_logging")
async def logs(ctx: Context):
    for step in ("started", "working", "finished"):
        await ctx.info(step)
    return "Logged."


@tool("tool_with_progress")
async def progresses(ctx: Context):
    for step in (0, 50, 100):
        await ctx.report_progress(step, 100)
    return "Done."


@tool("sampling")
async def samples(prompt: str, ctx: Context):
    answer = await ctx.session.create_message(**PROMPT, related_request_id=ctx.request_id)
    return f"The model said: {answer.content}"


@tool("missing_capability")
def needs_sampling():
    missing = {"requiredCapabilities": {"sampling": {}}}
    raise MCPError(code=-32021, message="This needs sampling.", data=missing)


@tool("trigger_tool_change")
async def changes_tools(ctx: Context):
    await ctx.notify_tools_changed()
    return "Changed."


@tool("trigger_prompt_change")
async def changes_prompts(ctx: Context):
    await ctx.notify_prompts_changed()
    return "Changed."


for name, handler in {
    "simple_prompt": returning([UserMessage(TEXT)]),
    "prompt_with_image": returning([UserMessage(IMAGE), UserMessage(TEXT)]),
    "prompt_with_arguments": lambda arg1, arg2: f"arg1='{arg1}', arg2='{arg2}'",
    "prompt_with_embedded_resource": lambda resourceUri: [UserMessage(embedded(resourceUri))],
    "input_required_result_prompt": asking({"user_context": question("context")}),
}.items():
    server.prompt(f"test_{name}", description=name)(handler)

for uri, handler in {
    "static-text": returning("Some text."),
    "static-binary": returning(b"\x00\x01"),
    "watched-resource": returning("Watched."),
    "template/{id}/data": lambda id: f"Data for {id}",
}.items():
    server.resource(f"test://{uri}", name=uri, description=uri)(handler)


@server.completion()
async def completes(reference, argument, context):
    return types.Completion(values=["paris"])


async def agrees(ctx, params):
    return types.EmptyResult()


for method, params in {
    "logging/setLevel": types.SetLevelRequestParams,
    "resources/subscribe": types.SubscribeRequestParams,
    "resources/unsubscribe": types.UnsubscribeRequestParams,
}.items():
    server._lowlevel_server.add_request_handler(method, params, agrees)

if __name__ == "__main__":
    server.run(transport="streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
