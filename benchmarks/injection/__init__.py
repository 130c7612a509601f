"""AgentDojo's prompt injections, against a model that obeys them all."""
