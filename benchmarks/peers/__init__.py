"""felix-agents beside its peers. `workload` and the `on_` modules run where only the peers are installed."""
