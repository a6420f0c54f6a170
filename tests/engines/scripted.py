"""A model's script for the DBOS recipe. A tool is retired after its first turn."""

import os
import sys

from click.testing import CliRunner

from lameduck.cli.commands import retire

ADA, BOB = "ada@example.com", "bob@example.com"


class Script:
    """Tries the retired tool twice, as models do, and moves on only if it was told where to."""

    def __init__(self):
        self.answers = []

    def move(self, answers):
        self.answers = answers = [str(answer) for answer in answers]
        if len(answers) == 1:
            old, new = "create_contact", "create_person"
            done = CliRunner().invoke(retire.command, [old, "--deadline=now", "--successor", new])
            assert done.exit_code == 0, done.output
        if len(answers) < 3:
            return "create_contact", BOB if answers else ADA
        if len(answers) == 3 and "create_person instead" in answers[-1]:
            return "create_person", BOB
        return "done"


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
