"""A small shop. Each thread has one cart, on its board, so grants apply to it and the viewer shows it."""
