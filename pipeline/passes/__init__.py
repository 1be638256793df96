"""The passes that `compiler.py` lists. Each takes the module and returns one, and none names a back end."""
