"""Runs `dag.test()` on request, in a process of its own: importing Airflow reconfigures logging and reads its
environment once. Each line on standard input is a request, and gets one line of JSON on standard output.
"""

import json
import os
import sys
from datetime import datetime
from importlib.resources import files


def main():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from airflow.dag_processing.dagbag import DagBag
    from airflow.models.asset import AssetEvent
    from airflow.utils.db import initdb
    from airflow.utils.session import create_session

    initdb()
    seen = 0
    for line in sys.stdin:
        request = json.loads(line)
        os.environ.update(request["environment"])
        dag = DagBag(str(files("evenfeed.dags"))).dags[request["dag"]]
        dated = request["logical_date"] and datetime.fromisoformat(request["logical_date"])
        run = dag.test(logical_date=dated, run_conf=request["conf"])
        with create_session() as session:
            events = session.query(AssetEvent).order_by(AssetEvent.id).all()
            answer = {
                "state": run.state,
                "tasks": {one.task_id: one.state for one in run.get_task_instances(session=session)},
                "tries": {one.task_id: one.try_number for one in run.get_task_instances(session=session)},
                "events": {event.asset.name: event.extra for event in events[seen:]},
            }
        seen = len(events)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
