"""Swarms as services: deploying a manifest, and the runner that works on its turns."""
