# pip install ./examples/plugin
# agents-tool down; agents-tool up       # the broker looks for plugins as it starts
# agents-run serve examples/plugin/shop.yaml
version: 2
budget: 0.25
agents:
  clerk:
    model: anthropic:claude-haiku-4-5
    prompt: You are the clerk of a small shop. Check out only when the customer asks you to.
    tools: [shop]
    approvals: [checkout]
guardrails:
  - {function: order_limit, on: [tool_call], tools: [checkout], action: block}
