"""The report as text, one format a file. Each keeps the user's text as text."""
