"""Whatever a model asks for and wherever the run stops, it ends as if it had never stopped."""

import random

import lameduck
from tests.agents.test_conversations import enter


def test_each_call_is_made_once_and_the_model_is_told_the_truth(
    guard, framework, agent, model, operator
):
    chance, made = random.Random(framework), []

    def act(place: str, text: str) -> str:
        """Act."""
        fate = fates[place].pop()
        if fate == "refused":
            raise lameduck.Lost("DENIED", "the scope was removed")
        made.append(place)
        if fate == "fails":
            raise ValueError("It is not possible.")
        if fate == "lost":
            raise TimeoutError
        return f"did {place}"

    turns = [[f"{turn}.{n}" for n in range(chance.randint(1, 3))] for turn in range(5)]
    places = [place for turn in turns for place in turn]
    ends = {place: chance.choice(["works", "works", "fails", "lost"]) for place in places}
    fates = {place: [ends[place], *["refused"] * (chance.random() < 0.3)] for place in places}
    calls = [[("act", {"place": place, "text": "{n}"}) for place in turn] for turn in turns]
    model.scripts["Help"] = [*calls, "Done"]

    for _ in range(2 * len(places)):
        try:
            assert enter(guard, agent([act])) == "Done"
            break
        except lameduck.Parked as parked:
            if any(finding.code == "DENIED" for finding in parked.handoff.findings):
                operator("restore", "act")
            for step in parked.handoff.unknown:
                turn, call = (int(part.split("-")[1]) - 1 for part in step.key.split("/")[1:])
                guard.resolve("ticket", step.key, happened=True, result=f"did {turn}.{call}")

    assert sorted(made) == places and [turn for _, turn in model.bought()] == [1, 2, 3, 4, 5, 6]
    for place, told in zip(places, model.told(), strict=True):
        assert (told == f"did {place}") == (ends[place] != "fails")
