"""Decides over the whole fleet: which hosts, how many replicas, and why not. It changes nothing.

Callers ask `decisions.place` for the best placement, `fit_checks.find_placement` for any, and
`capacity.capacity` for a count. A placement is sought through these layers, each built on the next:

- `locality` brings the GPUs, CPUs and memory of each replica close together, once all are placed.
- `compaction` moves each gang into the fewest domains of the fabric.
- `own_hosts` keeps a project on its dedicated hosts.
- `alternatives` gives as many replicas as possible their first choice.
- `rails` chooses the rails that all of a gang's replicas are on.
- `within_quota` obeys quotas on types and products.
- `multi_request` places several demands together, and falls back on `exhaustive_search`.
- `segment_placement` deals whole segments out over domains.
- `gang_placement` places the replicas of one request, on hosts that `filters` pass and `ranking` orders,
  within one of the `domains` of its `same` rules.

Each returns None only where it has proved that nothing fits, and raises `OutOfBudget` where it does not know.
A set of hosts is a bitset: an integer with one bit for each position in the `HostIndex`.
"""
