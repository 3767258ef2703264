"""Turn what an agent keeps doing into code. Start at `compiler.compile_runs`."""
