"""What several stages read from the lake: articles, titles, arrays of ids and the results of steps."""
