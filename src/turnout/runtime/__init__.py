"""Flows, steps, tools, gates, agents and limits, over the journal."""
