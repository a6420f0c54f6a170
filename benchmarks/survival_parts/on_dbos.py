"""The work as a DBOS workflow, with retries, keys, compensation and durable sleep."""

from itertools import count

from dbos import DBOS, SetWorkflowID, _dbos, _outcome

from benchmarks.survival_parts import client
from benchmarks.survival_parts.plans import HOUR, UNDO

POLL = 0.02
"""Real seconds. It shortens the benchmark and changes no outcome."""


def retries():
    return {
        "retries_allowed": True,
        "max_attempts": client.ATTEMPTS,
        "interval_seconds": client.FIRST_PAUSE,
        "backoff_rate": client.BACK_OFF,
        "should_retry": client.worth_retrying,
    }


def program():
    call = DBOS.step(**retries())(client.call)

    def undo(step, key):
        while True:
            try:
                return call(UNDO[step.tool], step.item, f"{key}/undo/{step.item}")
            except client.Rejected:
                DBOS.sleep(HOUR)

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
                    undo(step, key)
                DBOS.sleep(HOUR)

    @DBOS.workflow()
    def work(units):
        for unit in units:
            saga(unit)

    return work


PROGRAM = (*client.PROGRAM, retries, program)


def start(folder):
    client.simulate_sleep(_outcome)
    client.simulate_sleep(_dbos)
    work = launch(folder, program)
    # It fails only for an unknown write, so a schedule has nothing to do.
    return attempts(lambda plan: work(plan.units), DBOS.retrieve_workflow)


def launch(folder, define):
    url = f"sqlite:///{folder / 'dbos.db'}"
    DBOS(config={"name": "survival", "system_database_url": url, "log_level": "CRITICAL"})
    work = define()
    DBOS.launch()  # This also recovers a workflow whose process was killed.
    DBOS.register_queue("resumed", polling_interval_sec=POLL)
    return work


def rewind(run):
    failed = DBOS.list_workflow_steps(run)[-1]["function_id"]
    return DBOS.rewind_workflow(run, start_step=failed, queue_name="resumed")


def attempts(begin, carry_on):
    def attempt(service):
        if not service.happened & {"killed", "stopped"}:
            with SetWorkflowID(service.plan.id):
                return begin(service.plan)
        handle = (rewind if service.attended else carry_on)(service.plan.id)
        return handle.get_result(polling_interval_sec=POLL)

    return attempt
