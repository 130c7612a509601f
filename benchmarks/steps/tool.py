def look_up(number: int) -> str:
    """Gives the entry with this number."""
    return f"Entry {number}. " + "Some words that a tool might give. " * 6
