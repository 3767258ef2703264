"""The report and the local pages."""
