"""The one way to run a circuit: it is compiled to an executable, which an engine is given with rows."""
