"""Numbers only: the cost model, intervals, pass^k and the verdict."""
