"""DBOS. It runs an interrupted step again; inside a run, that repeats no write."""

from dbos import DBOS

import lameduck
from examples.recipes import crm

guard = lameduck.Guard()
TOOLS = {"create_contact": crm.create_contact, "create_person": crm.create_person}


@DBOS.step()
def call(name: str, email: str) -> str:
    try:
        with guard.run(DBOS.workflow_id) as run:
            return run.step(f"{name} {email}", TOOLS[name], email)
    except lameduck.Refused as refusal:
        return str(refusal)


def agent(model):
    """``model`` gets the tools' answers so far, and gives a (tool, email) or its last words."""

    @DBOS.step()
    def ask(answers: list[str]):
        return model(answers)

    @DBOS.workflow()
    def loop() -> str:
        answers = []
        while not isinstance(move := ask(answers), str):
            answers.append(call(*move))
        return move

    return loop
