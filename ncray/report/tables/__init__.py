"""The report's tables, as `document.Table` objects that any format can print."""
