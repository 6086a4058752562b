"""From a day's impressions to trained networks. `samples.py` and `job.py` are the steps."""
