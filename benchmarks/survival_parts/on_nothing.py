"""A plain script. To resume it is to run it again."""

from benchmarks.survival_parts.client import call


def start(folder):
    def attempt(service):
        for step in service.plan.steps:
            service.think(step)
            call(step.tool, step.item)

    return attempt
