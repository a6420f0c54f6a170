"""The tools that the recipes use. Each capability has the name that the model knows it by."""

import lameduck


@lameduck.tool("create_contact")
def create_contact(email: str) -> str:
    return f"contact {email}"


@lameduck.tool("create_person")
def create_person(email: str) -> str:
    return f"person {email}"
