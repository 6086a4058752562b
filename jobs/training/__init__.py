"""From a day's logs to trained networks. `samples.py` and `job.py` are the steps."""
