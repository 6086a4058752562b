"""Studies that compare rankers on a site's logs, over several seeds. Start with `job.py`."""
