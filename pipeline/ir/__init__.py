"""Reading and rewriting the Relax module that is the model, and the program that lowering ends in."""
