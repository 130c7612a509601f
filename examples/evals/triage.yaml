# agents-run eval examples/evals/triage.yaml examples/evals/cases.yaml
version: 2
goal: Send each ticket to the right team
agents:
  clerk:
    command: [python3, triage.py]
