"""Runs a manifest to its end, as a library: nothing here prints or exits. Start at `api.py`."""
