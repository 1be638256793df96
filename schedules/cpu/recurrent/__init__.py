"""LSTM, GRU and RNN: the part that must go step by step."""
