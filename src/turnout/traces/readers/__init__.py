"""One reader for each format of recorded runs."""
