"""A case's check: fails unless ticket.json has the team and the order that it is given."""

import json
import sys
from pathlib import Path

filed, wanted = json.loads(Path("ticket.json").read_text()), dict(zip(("team", "order"), sys.argv[1:], strict=True))
if filed != wanted:
    sys.exit(f"It filed {filed}, and not {wanted}.")
