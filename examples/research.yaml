# yaml-language-server: $schema=../docs/manifest.schema.json
# A question fans out to four researchers, and a critic scores the answer. Needs OPENAI_API_KEY.
# They answer from what the model knows. To let them search, add `web: {search: exa}` and give them `tools: [web]`.
#   agents-run swarm examples/research.yaml --input "When is a log better than a queue?"
version: 2
goal: Answer a question from several sides, and say what is uncertain
budget: 2.50
pattern: plan_execute
options:
  planner: editor
  critic: critic
  max_steps: 4
  rounds: 2

agents:
  editor:
    role: planner
    model: openai:gpt-4.1
    prompt: Split a question into parts that can be studied apart. Write answers that lead with the conclusion.
  researcher:
    count: 4
    description: Studies one narrow question
    model: openai:gpt-4.1-mini
    prompt: Give the evidence on both sides. Keep what you know apart from what you guess, and invent no source.
  critic:
    model: openai:gpt-4.1
    prompt: Look for claims without support, missing objections and padding.
