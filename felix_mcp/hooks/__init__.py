"""What Claude Code and git run so that edits respect leases. Hooks start often, so this imports nothing."""
