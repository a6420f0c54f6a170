"""The work as a DBOS workflow, on its SQLite system database."""

from itertools import count

from dbos import DBOS, SetWorkflowID, _outcome

from benchmarks.survival_parts import client
from benchmarks.survival_parts.plans import UNDO

POLL = 0.02
"""Real seconds. It shortens the benchmark and changes no outcome."""


def start(folder, tuned=False):
    url = f"sqlite:///{folder / 'dbos.db'}"
    DBOS(config={"name": "survival", "system_database_url": url, "log_level": "CRITICAL"})
    client.simulate_sleep(_outcome)
    retries = {
        "retries_allowed": True,
        "max_attempts": client.ATTEMPTS,
        "interval_seconds": client.FIRST_PAUSE,
        "backoff_rate": client.BACK_OFF,
        "should_retry": client.worth_retrying,
    }
    call, hold = DBOS.step(**retries if tuned else {})(client.call), DBOS.step()(client.hold)

    def saga(unit):
        for attempt in count():
            done, key = [], f"{DBOS.workflow_id}/{attempt}"
            try:
                for step in unit:
                    client.current.service.think(step)
                    call(step.tool, step.item, f"{key}/{step.item}")
                    done.append(step)
                return
            except client.Rejected:
                for step in reversed(done):
                    call(UNDO[step.tool], step.item, f"{key}/undo/{step.item}")
                hold()

    @DBOS.workflow()
    def work(units):
        for unit in units:
            if tuned:
                saga(unit)
                continue
            for step in unit:
                client.current.service.think(step)
                call(step.tool, step.item)

    DBOS.launch()  # This also recovers a workflow whose process was killed.
    DBOS.register_queue("resumed", polling_interval_sec=POLL)

    def attempt(service):
        run = service.plan.id
        if service.mended:
            failed = DBOS.list_workflow_steps(run)[-1]["function_id"]
            handle = DBOS.rewind_workflow(run, start_step=failed, queue_name="resumed")
        elif "killed" in service.happened:
            handle = DBOS.retrieve_workflow(run)
        else:
            with SetWorkflowID(run):
                return work(service.plan.units)
        return handle.get_result(polling_interval_sec=POLL)

    return attempt
