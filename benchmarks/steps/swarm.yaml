version: 2
budget: 100
prices: {"openai:scripted": {input: 1, output: 1}}
agents:
  clerk:
    model: openai:scripted
    api: chat
    tools: ["tool.py:look_up"]
    limits: {turns: 1000, tool_calls: 1000}
