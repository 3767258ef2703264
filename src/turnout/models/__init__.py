"""Messages, wire formats, prices, the embedded model and recordings."""
