"""The tools that a model may call, and the one path through which every call goes."""
