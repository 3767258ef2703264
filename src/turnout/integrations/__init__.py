"""MCP, OpenTelemetry, Temporal, pytest and other libraries' agents."""
