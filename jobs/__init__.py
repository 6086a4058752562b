"""The steps of a night, in order: ingest, gate, samples, train, promote, backtest, score, report.

Each step is one function of a workspace and a day, which the command line and the DAGs both call.
"""
