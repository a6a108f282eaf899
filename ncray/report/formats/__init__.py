"""The report's output formats, one to a file. Each escapes the user's text."""
