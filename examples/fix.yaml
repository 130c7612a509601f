# yaml-language-server: $schema=../docs/manifest.schema.json
# A model with a sandboxed shell works on the folder that this file is in. Needs ANTHROPIC_API_KEY.
# Copy it into your project, and there:
#   agents-run swarm fix.yaml --input "Make the failing tests pass"
version: 2
budget: 2.00
agents:
  fixer:
    model: anthropic:claude-sonnet-5-5
    prompt: Reproduce the failure first. Fix its cause, run the tests again, and say what you changed.
    tools: [shell, workspace]
    limits: {turns: 60, tool_seconds: 600}
