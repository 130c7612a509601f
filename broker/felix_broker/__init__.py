"""The coordination broker. Internal: import from `felix_agents`."""
