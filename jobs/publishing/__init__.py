"""Writing each reader's list, and the export that a site reads. `job.py` is the step."""
