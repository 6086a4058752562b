"""Third, in DuckDB: merging the typed rows into the lake's tables, a day at a time."""
