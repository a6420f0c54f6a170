"""A plain script. To resume it is to run it again."""


def work(service):
    for step in service.plan.steps:
        service.think(step)
        result = service.call(step.tool, {"item": step.item}, {})
        if result.get("isError"):
            raise RuntimeError(result["content"][0]["text"])


PROGRAM = (work,)


def start(folder):
    return work
