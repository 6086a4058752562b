"""Measuring rankings against logged clicks: the nightly backtest, and `evenfeed predict`."""
