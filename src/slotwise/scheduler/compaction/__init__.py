"""Moves a gang that is known to fit into the fewest domains of the fabric, and numbers it in their order.

- `cheapest_domains` chooses domains, given how many replicas each could hold at most.
- `domain_bounds` works out those bounds: first from the index, and exactly where a choice rests on them.
- `search` tries such choices, the cheapest first, until the gang is really placed in one.
- `gangs` does that for each gang of a decision in turn.
- `rank_order` sorts the replicas that were placed.
"""
