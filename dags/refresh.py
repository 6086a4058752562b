"""
Reads what has landed, and publishes the lists again with the newest articles, counts and reads. It trains nothing.

**After any failure here the site keeps its last lists**, and the next run tries again. The nights do not depend on it.

| Task | If it is red | What to do |
| --- | --- | --- |
| `refresh_lists` | An hour of logs failed its checks, or a file cannot be read. The log names it. Each is red once, and later runs leave it out | Deliver corrected files, or run `evenfeed ingest --retract FILE`, before the night judges the day |
| | Spark failed, the champion's files are damaged, or the new lists failed their checks | Not urgent once. If it stays red, the lists miss new articles until the night: fix the cause named in the log |

The task is skipped when nothing is new, and when no night has published in the last `lists.active_days`. At a site
that delivers its logs once a day, it is always skipped. It runs every `lists.refresh_minutes`, one run at a time, and
runs that were missed are not made up for.
"""  # noqa: E501

from datetime import timedelta

from airflow.sdk import DAG, task
from airflow.sdk.exceptions import AirflowSkipException

from evenfeed.dags import wiring
from evenfeed.dags.home import site_settings, workspace
from evenfeed.jobs.publishing import export
from evenfeed.jobs.schedule.refresh import refresh

settings = site_settings()


# The next run is the retry. It goes ahead of a backfill, and behind the night's lists.
@task(
    retries=0,
    execution_timeout=timedelta(hours=settings.airflow.task_hours),
    priority_weight=50,
    outlets=[wiring.LISTS],
)
@wiring.plainly
def refresh_lists() -> None:
    site = workspace()
    if not refresh(site, unattended=True):
        raise AirflowSkipException("Nothing is new, or no recent night has published. The lists stay.")
    # The lock is taken only now, so that a takedown is announced without waiting for the ranking.
    with site.lake.lock("announce"):
        if not (manifest := export.unannounced(site)):
            raise AirflowSkipException("The lists are out, and `evenfeed_score` has announced them.")
        wiring.announce_lists(site, manifest)


with DAG(
    "evenfeed_refresh",
    description="Publish the lists again between nights, with what has landed",
    doc_md=__doc__,
    schedule=wiring.periodic(settings),
    max_active_runs=1,
    **wiring.shared(settings),
) as evenfeed_refresh:
    refresh_lists()
