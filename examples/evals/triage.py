"""Reads a ticket, files it in ticket.json, and says where it has gone. It stands in for a model."""

import json
import re
import sys
from pathlib import Path

TEAMS = {"billing": r"charged|invoice|refund", "shipping": r"parcel|deliver|arrive", "security": r"password|hacked"}

ticket = sys.stdin.read()
team = next((name for name, words in TEAMS.items() if re.search(words, ticket, re.IGNORECASE)), "support")
order = re.search(r"\b[A-Z]-[0-9]{4}\b", ticket)
Path("ticket.json").write_text(json.dumps({"team": team, "order": order and order[0]}))
print(f"Your ticket is with our {team} team.")
