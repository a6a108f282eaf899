"""The report's figures. Each function here returns them undrawn, as `document.Figure`s."""
