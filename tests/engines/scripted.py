"""One model's script, in each framework's terms. A tool is retired after its first turn."""

import os
import sys

from click.testing import CliRunner

from lameduck.cli.commands import retire

ADA, BOB = "ada@example.com", "bob@example.com"


class Script:
    """Tries the retired tool twice, as models do, and moves on only if it was told where to."""

    def __init__(self, prefix=""):
        self.prefix, self.answers = prefix, []

    def move(self, answers):
        self.answers = answers = [str(answer) for answer in answers]
        if len(answers) == 1:
            old, new = f"{self.prefix}create_contact", f"{self.prefix}create_person"
            done = CliRunner().invoke(retire.command, [old, "--deadline=now", "--successor", new])
            assert done.exit_code == 0, done.output
        if len(answers) < 3:
            return "create_contact", BOB if answers else ADA
        if len(answers) == 3 and "create_person instead" in answers[-1]:
            return "create_person", BOB
        return "done"


def pydantic_ai(script):
    from pydantic_ai import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
    from pydantic_ai.models.function import FunctionModel

    async def respond(messages, _):
        parts = [part for message in messages for part in message.parts]
        move = script.move(part.content for part in parts if isinstance(part, ToolReturnPart))
        if isinstance(move, str):
            return ModelResponse([TextPart(move)])
        return ModelResponse([ToolCallPart(move[0], {"email": move[1]})])

    return FunctionModel(respond)


def openai_agents(script):
    from agents import set_tracing_disabled
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    set_tracing_disabled(True)

    def respond(call):
        move = script.move(item["output"] for item in call.input if "output" in item)
        if isinstance(move, str):
            return [assistant_message(move)]
        return [function_call(move[0], {"email": move[1]}, call_id=str(len(call.input)))]

    return ScriptedModel([ModelStep.respond(respond)] * 5)


def langchain(script):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Model(BaseChatModel):
        @property
        def _llm_type(self):
            return "scripted"

        def bind_tools(self, *_, **__):
            return self

        def _generate(self, messages, *_, **__):
            move = script.move(message.text for message in messages if message.type == "tool")
            if isinstance(move, str):
                reply = AIMessage(move)
            else:
                call = {"name": move[0], "args": {"email": move[1]}, "id": str(len(messages))}
                reply = AIMessage("", tool_calls=[call])
            return ChatResult(generations=[ChatGeneration(message=reply)])

    return Model()


def dbos(folder):
    """Runs the recipe, and dies just after the successor's effect. Run again, it recovers."""
    from dbos import DBOS, SetWorkflowID

    import lameduck
    from examples.recipes import with_dbos

    @lameduck.tool("create_person", verify=lambda email: f"person {email}")
    def create_person(email):
        print("effect", flush=True)
        os._exit(9)

    with_dbos.TOOLS["create_person"] = create_person
    script = Script()
    loop = with_dbos.agent(script.move)
    url = f"sqlite:///{folder}/dbos.db"
    DBOS(config={"name": "recipe", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()
    with SetWorkflowID("onboard"):
        print(loop(), *script.answers, sep="\n")
    DBOS.destroy()


if __name__ == "__main__":
    dbos(sys.argv[1])
