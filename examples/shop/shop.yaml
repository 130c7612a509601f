# agents-run swarm examples/shop/shop.yaml --input "Buy ten dollars' worth of tea"
version: 2
budget: 0.25
agents:
  buyer:
    model: anthropic:claude-haiku-4-5
    tools: [shop.py:price, shop.py:order]
    approvals: [order]
