"""Table schemas, publishing and the model registry: the only code that knows a storage path."""
