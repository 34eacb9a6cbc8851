"""How an agent takes a turn: ReAct, plans and workflows."""
