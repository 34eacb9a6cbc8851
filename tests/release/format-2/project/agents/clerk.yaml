name: clerk
model: openai/gpt-test
instruction: You refund orders.
planning_strategy: react
tools: [refund, dispatch]
budget: {day_tokens: 1000000}
