"""Measuring recorded runs: paths, outcomes, errors, loops, costs, and what code could take over."""
