"""What the runner has to say that is not on the run's log. It is silent unless the program sets up logging."""

import logging

log = logging.getLogger("felix_agents.runner")
# The workers and the governor log beside it, and Python would print their warnings for want of a handler.
logging.getLogger("felix_agents").addHandler(logging.NullHandler())
