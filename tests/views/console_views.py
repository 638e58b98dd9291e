"""The console's pages, as rendered, beside the recount. Each function yields as those in `api_views` do."""

import re
from collections import Counter

from tests.views.api_views import CLAIM_STATES, DEVICE_STATES
from tests.views.facts import cells_of, mode_of, replicas_of, sort_of
from tests.views.recount import TROUBLES, claim_states

_ALARMING = ("missing", "unhealthy", "quarantined")


def _text(markup):
    return " ".join(re.sub(r"<[^>]*>", " ", markup).split())


def _rows(markup):
    """The text of each cell, in each row below a table's head."""
    rows = re.findall(r"<tr.*?</tr>", markup.partition("</thead>")[2].partition("</table>")[0], re.S)
    return [list(map(_text, re.findall(r"<t[hd].*?</t[hd]>", row, re.S))) for row in rows]


def _all_rows(server, path, **query):
    pages = [server.get(path, **query)]
    while 'rel="next"' in pages[-1]:
        pages.append(server.get(path, page=len(pages) + 1, **query))
    return [row for page in pages for row in _rows(page)]


def _percent(what, shown, share):
    """It is rounded, but never to nothing or to all."""
    number = int(shown.rstrip("%"))
    is_right = (
        number == 100 * share if share in (0, 1) else 0 < number < 100 and abs(number - 100 * share) < 1
    )
    yield f"{what} in use", shown, shown if is_right else share


def _badges(states):
    """Without those that go without saying."""
    needless = (
        {"held"}
        if "partial" in states
        else {"granted", "ready"}
        if {"expired", "preempted"} & {*states}
        else ()
    )
    return " ".join(state for state in states if state not in needless)


def overview(server, recount, _rng):
    page, facts = server.get("/console/"), recount.facts
    has_kubernetes = any(count["kubernetes"] for count in recount.classes.values())

    def row(count):
        held = f"{count['held']:,}" + f" +{count['occupied']:,}" * bool(count["occupied"])
        numbers = [
            count["displaced"],
            count["stranded"],
            *[count["kubernetes"]] * has_kubernetes,
            count.total(),
        ]
        return [f"{count['free']:,}", held, *(f"{number:,}" for number in numbers)]

    shown, resource_class = {}, None
    for name, _, *numbers in _rows(page):
        resource_class = name if name in recount.classes else resource_class
        shown[resource_class, name] = numbers
    named = {resource_class for resource_class, name in recount.wares if name}
    true = {(name, name): row(count) for name, count in recount.classes.items()}
    true |= {
        (key, name or "Others"): row(count) for (key, name), count in recount.wares.items() if key in named
    }
    for key in sorted(shown.keys() | true.keys()):
        yield f"overview's row {key}", shown.get(key), true.get(key)
    heading = re.search(r"(\d+) hosts · (\d+) devices · (\d+) claim", page).groups()
    yield (
        "overview's heading",
        list(map(int, heading)),
        [len(recount.hosts), len(recount.devices), len(facts.claims)],
    )
    alarms = re.findall(r'<li><a [^>]*>(\d+) \w+</a> <span class="badge (\w+)"', page)
    states = [state for each in recount.devices.values() for state in each.states if state in _ALARMING]
    states += [agent for agent in facts.agents.values() if agent == "silent"]
    states += [
        state
        for claim in facts.claims
        for state in {*claim_states(claim, recount.facts)} - {"granted", "ready", "moving"}
    ]
    yield "overview's alarms", {state: int(number) for number, state in alarms}, dict(Counter(states))
    squares = re.findall(r'title="([\w-]+): (\d+%) in use(.*?)"', page)
    yield "overview's squares", [name for name, _, _ in squares], list(recount.hosts)
    for name, share, attention in squares:
        host = recount.hosts[name]
        yield from _percent(f"overview's {name}", share, host.in_use)
        troubles = [
            state for device in host.devices.values() for state in device.states if state in _ALARMING
        ]
        yield f"{name} needs attention", bool(attention), bool(troubles) or facts.agents.get(name) == "silent"


def _host_states(host):
    truths = {
        "silent": host.facts.agents.get(host.name) == "silent",
        "cordoned": (host.name, None) in host.facts.cordons,
        "managed": host.report.get("managed"),
        "kubernetes": host.report.get("allocator"),
    }
    return {state for state, is_true in truths.items() if is_true}


def host_list(server, recount, rng):
    for state in (None, rng.choice(["silent", "cordoned", "managed", "kubernetes"])):
        rows = _all_rows(server, "/console/hosts", state=state)
        true = [name for name, host in recount.hosts.items() if state in (None, *_host_states(host))]
        yield f"console's hosts that are {state}", [row[0] for row in rows], true
        for name, share, free, badges, _ in rows:
            host = recount.hosts[name]
            yield from _percent(f"host list's {name}", share, host.in_use)
            true = {key: f"{count['free']:,}/{count.total():,}" for key, count in host.classes.items()}
            yield f"host list's {name}", dict(re.findall(r"(\S+) (\S+)", free)), true
            troubles = {
                state for device in host.devices.values() for state in device.states if state in TROUBLES
            } - {"cordoned"}
            if any((name, device) in host.facts.cordons for device in host.devices):
                troubles.add("device_cordoned")
            yield (
                f"host list's badges of {name}",
                sorted(badges.replace("device ", "device_").split()),
                sorted(_host_states(host) | troubles),
            )


def drawings(server, recount, rng):
    for host in rng.sample(list(recount.hosts.values()), 2):
        articles = re.findall(r"<article.*?</article>", server.get("/console/host", name=host.name), re.S)
        drawn = {re.search(r'<p class="id[^>]*>(.*?)<', article)[1]: article for article in articles}
        yield f"drawing of {host.name}", sorted(drawn), sorted(host.devices)
        for name, article in drawn.items():
            device, what = host.devices[name], f"drawing of {name} on {host.name}"
            badges = " ".join(re.findall(r'"badge (\w+)"', article))
            yield (
                f"{what}: badges",
                badges,
                _badges([each for each in device.states if each not in _host_states(host)]),
            )
            holders = set(re.findall(r'claim\?project=(\w+)&amp;name=([^"]+)', article))
            yield (
                f"{what}: holders",
                holders,
                {(unit.claim["project"], unit.claim["name"]) for unit in device.held},
            )
            boxes = [
                (float(width), state)
                for width, state in re.findall(r'width="([\d.]+)%".*?"fill (\w+)', article)
            ]
            true = _cells(device) if device in host.cards else _numbered_cells(device)
            cells = [state for width, state in boxes for _ in range(round(width * len(true) / 100))]
            yield f"{what}: cells", (cells if device in host.cards else sorted(cells)), true


def _cells(card):
    """In the modes that are in use, or in all of them. A cell shows the best that can be said of it."""
    modes = {mode for mode, _, _ in card.uses} or set(map(mode_of, card.offers))
    layers = [
        (unit.state, unit.shape.cells) for unit in sorted(card.units, key=lambda unit: unit.state != "held")
    ]
    layers += [
        (state, cells_of(offer, slot))
        for offer, slot, state in sorted(card.foreign, key=lambda use: use[2] == "occupied")
    ]
    for state in ("free", "kubernetes", "stranded"):
        uses = card.uses + card.kept * (state != "stranded")
        offers = [offer for offer, count in zip(card.offers, card.by_offer, strict=True) if count[state]]
        layers += [(state, cells) for offer in offers for cells in card.places(offer, uses)]
    width = max([1, *map(card.width, modes), *(max(cells) + 1 for _, cells in layers)])
    return [next((state for state, cells in layers if cell in cells), "displaced") for cell in range(width)]


def _numbered_cells(device):
    return sorted(sum(device.classes.values(), Counter()).elements()) or ["displaced"]


def device_list(server, recount, rng):
    true = []
    for (host, name), device in recount.devices.items():
        whole = [unit for unit in device.held if unit.shape and unit.shape.mode == (True, *unit.sort)]
        holder = whole[0].claim["name"] if whole else ""
        true.append((device.states, [host, name, "", _badges(device.states), holder]))
        for unit in (unit for unit in device.held if unit not in whole):
            label = name if unit.slot is None else f"{name} #{unit.slot}"
            true.append(
                (["held"], [host, label, unit.type or unit.resource_class, "held", unit.claim["name"]])
            )
        for pod in (pod for pod in device.pods if pod["state"] == "held"):
            label, kind = f"{name} #{pod['slots'][0]}", sort_of(pod)[1] or pod["class"]
            true.append((["kubernetes"], [host, label, kind, "kubernetes", "ml/pod"]))
    for state in (None, rng.choice(DEVICE_STATES)):
        shown = Counter(
            (host, name, kind if parent else "", badges, holder)
            for name, _, host, badges, _, kind, parent, holder, _ in _all_rows(
                server, "/console/devices", state=state
            )
        )
        wanted = Counter(tuple(row) for states, row in true if state in (None, *states))
        yield f"rows that only one side has among devices that are {state}", shown - wanted, wanted - shown


def claim_list(server, recount, rng):
    state = rng.choice([None, None, None, *CLAIM_STATES])
    claims = [claim for claim in recount.facts.claims if state in (None, *claim_states(claim, recount.facts))]
    claims.sort(key=lambda claim: (claim["project"], re.sub(r"\d+", lambda n: n[0].zfill(20), claim["name"])))
    rows = _all_rows(server, "/console/claims", state=state)
    yield (
        f"console's claims that are {state}",
        [row[:2] for row in rows],
        [[each["name"], each["project"]] for each in claims],
    )
    for claim, (name, _, badges, replicas, holds, _, _) in zip(claims, rows, strict=True):
        held = Counter()
        for given in (given for replica in replicas_of(claim) for given in replica["assignments"]):
            held[given["type"] or given["class"]] += given["amount"] or 1
        shown = {
            kind: int(amount.replace(",", "")) for amount, kind in re.findall(r"([\d,]+) \S (\S+)", holds)
        }
        yield (
            f"console's claim {name}",
            (badges, shown),
            (_badges(claim_states(claim, recount.facts)), dict(held)),
        )
        yield f"replicas of {name}", int(replicas), len(claim["replicas"])


VIEWS = (overview, host_list, drawings, device_list, claim_list)
