# yaml-language-server: $schema=../docs/manifest.schema.json
# A lead splits up a repository, three reviewers read it, and the lead writes the report. Needs ANTHROPIC_API_KEY.
#   agents-run swarm examples/review.yaml --input "Review the error handling in broker/felix_broker/client"
version: 2
goal: Review this repository for bugs that its users would meet
budget: 5.00
workspace: ..  # from this file's folder
pattern: plan_execute
options:
  planner: lead
  max_steps: 6

agents:
  lead:
    role: planner
    model: anthropic:claude-sonnet-5-5
    prompt: |
      You lead a code review. When you plan, look at the layout first and give each reviewer a few related files.
      When you report, merge duplicates, put the worst first, and keep each finding's file and line.
    tools: [workspace]
    deny: &changes [write, edit]
    grants: &read_only
      lease.take: []
  reviewer:
    count: 3
    description: Reads source files closely and reports bugs
    model: anthropic:claude-haiku-4-5
    prompt: |
      Read the files that you are given. Report only bugs for which you can name the input that triggers them,
      each with its file and line. If you find none, say so.
    tools: [workspace]
    deny: *changes
    grants: *read_only
    limits: {turns: 20}
