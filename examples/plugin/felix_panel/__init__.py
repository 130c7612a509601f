"""An example plugin. `pip install ./examples/plugin` is all that it takes."""
