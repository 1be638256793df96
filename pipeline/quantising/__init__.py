"""`--precision int8`: quantises a float32 model, as far as its error on real samples allows."""
