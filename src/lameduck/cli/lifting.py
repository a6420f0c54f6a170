"""What `restore` and `retire --cancel` say of what they lifted, and of what is left."""

from lameduck.cli.common import say
from lameduck.cli.contracts import print_contracts
from lameduck.cli.tables import heading, hint, print_standings
from lameduck.operator.results import Restoration


def print_lifted(done: Restoration) -> None:
    if done.contract:
        print_contracts([done.contract])
    if done.lifted:
        heading("It was")
        print_standings(done.lifted)
    if done.still:
        heading("Still in force")
        print_standings(done.still)
    own = [one for one in done.still if one.capability == done.name]
    retired = any("cancel_retirement" in one.lifted_by for one in own)
    if retired or (done.contract and done.contract.deadline):
        say(f"To call its retirement off: {hint('retire', done.name, options=['--cancel'])}")
