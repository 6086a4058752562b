"""Airflow wiring: each task is one call into `evenfeed.jobs`."""
