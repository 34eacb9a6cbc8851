"""The commands and queries that every interface calls, and the wiring behind them."""
