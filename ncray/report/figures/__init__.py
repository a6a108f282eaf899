"""The report's figures, as `document.Figure` objects that are drawn only when they are written."""
