"""Encoders, losses, the training loop and metrics. Needs PyTorch, but no Spark, Airflow or Java."""
