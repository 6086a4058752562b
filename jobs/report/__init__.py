"""The nightly HTML report."""
