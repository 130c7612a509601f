"""The spend proxy: hosts that we do not drive call their provider through it, and so obey the budget."""
