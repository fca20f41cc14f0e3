"""Annotated images, plots and HTML reports."""
