"""Manifests: one YAML file that describes a swarm."""
