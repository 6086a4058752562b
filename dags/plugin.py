"""The nightly reports in Airflow's menu, behind its login. Installing the package registers this plugin."""

from datetime import date
from urllib.parse import urlsplit

from airflow.api_fastapi.core_api.security import requires_authenticated
from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin
from fastapi import Depends, FastAPI, HTTPException
from fastapi.responses import HTMLResponse

# Reports show headlines, and their frame shares the UI's origin, so nothing in them may run or call out.
# They keep that origin, or else the links between them would arrive without the login's cookie.
_HEADERS = {
    "Content-Security-Policy": (
        "sandbox allow-same-origin; default-src 'none'; style-src 'unsafe-inline'; img-src data:; font-src data:"
    ),
    "Cache-Control": "no-store",
}
_NO_REPORTS = "<!doctype html><p style='font-family: sans-serif'>There is no report yet. Each night writes one."

# Airflow gives a plugin's app no login of its own.
app = FastAPI(dependencies=[Depends(requires_authenticated())], openapi_url=None)


@app.get("/")
@app.get("/index.html")
def index() -> HTMLResponse:
    return HTMLResponse(_page("index") or _NO_REPORTS, headers=_HEADERS)


@app.get("/{day}.html")
def report(day: date) -> HTMLResponse:
    if not (page := _page(str(day))):
        raise HTTPException(404, f"The night of {day} has no report.")
    return HTMLResponse(page, headers=_HEADERS)


def _page(name: str) -> bytes | None:
    # Every Airflow process loads this file, and only the API server needs the workspace.
    from evenfeed.dags.home import workspace

    path = workspace().reports / f"{name}.html"
    return path.read_bytes() if path.is_file() else None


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
