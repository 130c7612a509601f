"""Packages as pip leaves them, in a folder for PYTHONPATH."""

HEAD = "import os, time\nfrom felix_agents import Plugin, PluginResponse\nplugin = Plugin()\n"


def install(site, name, source, point=None, group="felix_agents.plugins"):
    (info := site / f"{name}_package-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}-package\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[{group}]\n{point or f'{name} = {name}_module:plugin'}\n")
    (site / f"{name}_module.py").write_text(HEAD + source)
