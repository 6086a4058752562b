"""An Airflow notifier that adds a line to a file."""

from pathlib import Path

from airflow.sdk import BaseNotifier


class FileNotifier(BaseNotifier):
    def __init__(self, path):
        super().__init__()
        self.path = Path(path)

    def notify(self, context):
        with self.path.open("a") as stream:
            print(f"{context['ti'].task_id}: {context['exception']}", file=stream)
