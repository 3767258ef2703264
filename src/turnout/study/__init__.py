"""Cases, trials and the tools that measure a design."""
