"""Recorded runs, ours or anyone's: reading, analyzing and compiling them."""
