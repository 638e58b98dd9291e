"""Changes the labels of a claim that exists."""

from msgspec.structs import replace

from slotwise.model import limits
from slotwise.model.claim_changes import ClaimLabelChange
from slotwise.model.errors import BadInput, Refused
from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Change


def relabel(claim: Consumer, change: ClaimLabelChange) -> Change:
    """Set and remove some labels. What the claim has used so far stays under the old ones."""
    if claim.request is None:
        raise Refused(
            f"Claim {claim.name!r} was made through Placement, so it takes no labels. Bill it by its project."
        )
    labels = {key: value for key, value in sorted((claim.labels | change.labels).items()) if value}
    if len(labels) > limits.LABELS:
        raise BadInput(f"Claim {claim.name!r} would have over {limits.LABELS} labels. Remove some.")
    if labels == claim.labels:
        return Change()
    return Change(progressed=(replace(claim, request=replace(claim.request, labels=labels)),))
