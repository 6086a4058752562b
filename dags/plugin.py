"""The nightly reports in Airflow's menu, behind its login. Installing the package registers this plugin."""

from datetime import date
from pathlib import Path
from urllib.parse import urlsplit

import jinja2
from airflow.api_fastapi.core_api.security import requires_authenticated
from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin
from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import FileResponse, HTMLResponse

_INLINE_ONLY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; font-src data:"
_INDEX_HEADERS = {"Content-Security-Policy": _INLINE_ONLY, "Cache-Control": "no-store"}
# Reports show headlines, and their frame shares the UI's origin. The sandbox takes that origin away.
_REPORT_HEADERS = _INDEX_HEADERS | {"Content-Security-Policy": f"sandbox allow-downloads; {_INLINE_ONLY}"}

# Airflow gives a plugin's app no login of its own.
app = FastAPI(dependencies=[Depends(requires_authenticated())], openapi_url=None)


@app.get("/")
def index() -> HTMLResponse:
    # Every Airflow process loads this file, and only the API server needs the lake.
    from evenfeed.dags.home import workspace
    from evenfeed.jobs import retraining

    site = workspace()
    days = sorted((date.fromisoformat(page.stem) for page in site.reports.glob("????-??-??.html")), reverse=True)
    page = jinja2.Template(Path(__file__).with_name("reports.html").read_text(encoding="utf-8"), autoescape=True)
    nights = {day: retraining.recorded(site, day) for day in days}
    return HTMLResponse(page.render(nights=nights), headers=_INDEX_HEADERS)


@app.get("/{day}.html")
def report(day: date) -> FileResponse:
    from evenfeed.dags.home import workspace

    path = workspace().reports / f"{day}.html"
    if not path.is_file():
        raise HTTPException(404, f"The night of {day} has no report.")
    return FileResponse(path, headers=_REPORT_HEADERS)


class Reports(AirflowPlugin):
    name = "evenfeed"
    fastapi_apps = [{"app": app, "url_prefix": "/evenfeed", "name": "Evenfeed reports"}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Reports",
            "href": f"{urlsplit(conf.get('api', 'base_url', fallback='')).path.rstrip('/')}/evenfeed/",
            "destination": "nav",
            "url_route": "evenfeed-reports",
        }
    ]
