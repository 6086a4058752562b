"""Evenfeed. In a checkout, `dags`, `jobs`, `models` and `sql` are links to the folders of those names at the top."""
