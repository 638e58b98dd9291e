"""The least span of a gang, by trying every way to deal out its replicas.

It shares no code with the scheduler.
"""

import functools
import itertools
from collections import Counter

from tests.support.oracle import Oracle, attribute, attributes_of, holds, host_attributes, replicas, stands


def path_of(host, levels):
    attributes = host_attributes(host)
    return tuple(attributes.get(level, ("alone", host["name"])) for level in levels)


def span(hosts, levels):
    paths = [path_of(host, levels) for host in hosts]
    return tuple(len({path[:depth] for path in paths}) for depth in range(1, len(levels) + 1))


def host_rules_hold(request, hosts):
    """`hosts` has the host of each replica, in order."""
    for rule in request["hosts"]["rules"]:
        size = rule.get("every", len(hosts))
        for start in range(0, len(hosts), size) if "aligned" not in rule else ():
            values = [
                (None, host_attributes(host).get(attribute(rule))) for host in hosts[start : start + size]
            ]
            if not holds(rule, values):
                return False
    return True


def rails_of(request, host, units):
    """For each `aligned` rule, the values of its need's units. It is None if one has no value."""
    rails = tuple(
        tuple(
            sorted(
                attributes_of(host, unit).get(rule["aligned"], "")
                for unit in units
                if unit.need in rule["needs"]
            )
        )
        for rule in request["hosts"]["rules"]
        if "aligned" in rule
    )
    return None if any("" in values for values in rails) else rails


def variants(request):
    choices = [need if isinstance(need, list) else [need] for need in request["needs"].values()]
    for needs in itertools.product(*choices):
        yield request | {"needs": dict(zip(request["needs"], needs, strict=True))}


class FabricOracle(Oracle):
    """Every rule binds. A claim may take at most `limit` units of the product `limited`."""

    limit = None
    avoided = None  # No new replica may go to the host of this name.

    def least_span(self, request, levels, fixed=None):
        """`fixed` has the host and units of the replicas that are there, by position. None: nothing fits."""
        fixed = fixed or {}
        free_positions = [position for position in range(request["replicas"]) if position not in fixed]
        fixed_hosts = [self.hosts[name] for name, _ in fixed.values()]
        fixed_rails = {rails_of(request, self.hosts[name], units) for name, units in fixed.values()}
        charges = {name: self._least_charges(request, name, len(free_positions)) for name in self.hosts}
        all_rails = fixed_rails or {rails for by_rails in charges.values() for rails, _ in by_rails}
        usable = [name for name in self.hosts if charges[name] and name != self.avoided]

        def has_room(names, rails):
            found = [charges[name].get((rails, count)) for name, count in Counter(names).items()]
            return None not in found and (self.limit is None or sum(found) <= self.limit)

        def keeps_rules(names):
            at = dict(zip(free_positions, names, strict=True)) | {p: name for p, (name, _) in fixed.items()}
            return host_rules_hold(request, [self.hosts[at[position]] for position in sorted(at)])

        deals = [
            (span([*fixed_hosts, *map(self.hosts.get, names)], levels), names)
            for names in itertools.combinations_with_replacement(usable, len(free_positions))
            if any(has_room(names, rails) for rails in all_rails)
        ]
        has_segments = any("every" in rule for rule in request["hosts"]["rules"])
        for cost, names in sorted(deals):
            if any(map(keeps_rules, set(itertools.permutations(names)) if has_segments else [names])):
                return cost
        return None

    def _least_charges(self, request, name, most):
        """The least charge under the limit, by the rails and the number of replicas that fit on a host."""
        host, held, least = self.hosts[name], self.held_on(name), {}
        options_by_rails = {}
        for variant in variants(request):
            for units in replicas(host, variant, held):
                options_by_rails.setdefault(rails_of(request, host, units), []).append(units)

        @functools.cache
        def charge(units):
            return sum(attributes_of(host, unit).get("product") == "limited" for unit in units)

        def extend(rails, options, count, total):
            for position, units in enumerate(options if count < most else ()):
                least[rails, count + 1] = min(least.get((rails, count + 1), 99), total + charge(units))
                later = [other for other in options[position:] if stands(host, units, other, alone=False)]
                extend(rails, later, count + 1, total + charge(units))

        for rails, options in options_by_rails.items():
            if rails is not None:
                extend(rails, options, 0, 0)
        return least

    def admit_gang(self, request, claim):
        """Records a claim anew, having checked each replica and the rules across them."""
        self.claims[claim["name"]] = shares = []
        for replica in claim["replicas"]:
            host = self.hosts[replica["host"]]
            given = {
                (unit["need"], unit["device"], unit["type"], unit["slot"]) for unit in replica["assignments"]
            }
            right = (
                units
                for variant in variants(request)
                for units in replicas(host, variant, self.held_on(host["name"]))
                if {(unit.need, unit.device, unit.type, unit.slot) for unit in units} == given
            )
            units = next(right, None)
            assert units, f"{replica} is no valid replica"
            shares.append((host["name"], units))
        assert len(shares) == request["replicas"]
        assert host_rules_hold(request, [self.hosts[name] for name, _ in shares])
        rails = {rails_of(request, self.hosts[name], units) for name, units in shares}
        assert len(rails) == 1 and None not in rails
