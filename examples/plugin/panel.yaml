# pip install ./examples/plugin
# agents-run swarm examples/plugin/panel.yaml --input "Is a tomato a fruit or a vegetable?"
version: 2
budget: 0.50
pattern: vote
options: {choices: [fruit, vegetable]}
agents:
  judge:
    count: 3
    model: anthropic:claude-haiku-4-5
    prompt: Look up the terms in the glossary, and define those that are missing.
    tools: [glossary]
    grants: {board.write: ["glossary/**"]}
