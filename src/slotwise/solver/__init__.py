"""One host and some requests: a fit, a proof that there is none, or `OutOfBudget`.

The search has two layers. `search` narrows which sources each unit may come from, until the rules hold
whichever is picked. `packing` then decides whether the devices can serve those demands, and knows
nothing of rules or replicas. `counting` and `greedy` answer the plain cases without either.
docs/architecture.md has the reasoning.
"""
