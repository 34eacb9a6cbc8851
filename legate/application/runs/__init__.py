"""Start, resume and end runs. `runner.py` has `advance`, which every run goes through."""
