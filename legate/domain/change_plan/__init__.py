"""The ChangePlan aggregate, and the resources, actions and invariants that it refers to."""
