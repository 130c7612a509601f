"""Services as A2A agents. Only `mount.py` can be imported without the extra `a2a`."""
