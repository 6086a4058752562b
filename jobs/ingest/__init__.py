"""From delivered files to the `impressions`, `articles` and `rejects` tables."""
