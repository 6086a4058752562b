-- Which lines could not be used, and why?
-- $source: part of a file's name. Default: all files
SELECT source, reason, count(*) AS lines, min(line) AS first_line, left(arg_min(text, line), 120) AS example
FROM rejects
WHERE contains(source, coalesce($source, ''))
GROUP BY source, reason ORDER BY lines DESC, source, reason
