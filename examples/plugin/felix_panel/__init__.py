"""A panel of judges, with a glossary and a vote. `pip install ./examples/plugin` is all that it takes."""
