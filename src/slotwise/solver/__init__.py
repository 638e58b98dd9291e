"""Decides what fits on one host: it gives a placement, a proof that there is none, or `OutOfBudget`.

Callers ask `host_solver`, which compiles each request once (`compiled_request`) and chooses a strategy:
`counting`, `greedy`, or the exhaustive search that `host_problem` sets up. `idle_hosts` asks it about a whole
shape of host.

That search has two layers. `search` narrows which sources each unit may come from, until the rules hold
whichever is picked. `packing` then decides whether the devices can serve those demands, and knows nothing of
rules or replicas.

`host_relaxation` states a host's room as linear constraints, for a search over many hosts at once.

All of them count `PCPU` in threads, and `core_binding` then names the cores.
"""
