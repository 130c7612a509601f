"""Claude Code and Codex as agents of a swarm: the real programs, headless, in the sandbox."""
