# yaml-language-server: $schema=../docs/manifest.schema.json
# A help desk that apps call as a model. Needs ANTHROPIC_API_KEY.
#   agents-run serve examples/support.yaml
version: 2
goal: Answer customers' questions about our tea shop
budget: 0.25  # for one turn
service:
  daily_budget: 10
  retention: 30d

agents:
  clerk:
    model: anthropic:claude-haiku-4-5
    prompt: |
      The shop is open from nine to six, and ships within two days. Be brief, and say so when you do not know.
      If a question could mean two things, ask which.
    tools: [ask_user]
    history: summarizing:20
