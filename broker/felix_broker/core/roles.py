"""The actions that can be granted, and the grants with which each role starts."""

MEMORY_ACTIONS = ("memory.read", "memory.write")
"""No role starts with these."""
_RUN_ACTIONS = (
    "task.post",
    "task.claim",
    "task.manage",
    "task.read",
    "board.read",
    "board.write",
    "lease.take",
    "message.send",
    "artifact.write",
    "spend.write",
    "log.read",
    "approval.decide",
    "run.manage",
)
ACTIONS = (*_RUN_ACTIONS, *MEMORY_ACTIONS)
ROLES = ("worker", "planner", "viewer", "operator")

OPERATOR = "operator"
"""The name and the credential of the agent that every run has, which the command line acts as."""
PERSON = "person"
"""The role under which a user is on a run's log. What they may do comes with their token."""


def starting_grants(role: str, name: str) -> dict[str, list[str]]:
    def everywhere(*actions: str) -> dict[str, list[str]]:
        return {action: ["**"] for action in actions}

    reader = everywhere("task.read", "board.read")
    member = reader | everywhere("lease.take", "message.send", "artifact.write", "spend.write")
    own = [f"agents/{name}/**", "shared/**"]
    return {
        "worker": member | everywhere("task.claim") | {"board.write": own},
        "planner": member | everywhere("task.post", "task.manage") | {"board.write": [*own, "plan/**"]},
        "viewer": reader | everywhere("log.read"),
        "operator": everywhere(*_RUN_ACTIONS),
    }[role]
