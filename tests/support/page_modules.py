"""Runs the page's modules without a browser."""

import json
import re
import subprocess
from pathlib import Path

from felix_viewer.bundle import bundle

_SCRIPTS = Path(__file__).parents[1] / "viewer"


def run_in_node(script, given):
    """A script of `tests/viewer` gets `given` as JSON on stdin, and the sentences that the real document holds."""
    table = re.search(r'<script type="application/json" id="sentences">(.*?)</script>', bundle().html)[1]
    document = f"globalThis.document = {{ getElementById: () => ({{ textContent: {json.dumps(table)} }}) }};"
    program = f"{document} import({json.dumps((_SCRIPTS / script).as_uri())});"
    return json.loads(subprocess.check_output(["node", "--eval", program], input=json.dumps(given), text=True))
