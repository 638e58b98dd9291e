"""These forms claim or save a cluster, and release one whole."""

from starlette.responses import Response

from slotwise.console.actions import Question, digest_of, done, require_confirmation
from slotwise.console.losses import ERASURE_WARNING, describe_machines
from slotwise.console.pages.clusters import read_form, show_form
from slotwise.console.request_context import ConsoleContext
from slotwise.console.route_declaration import ConsoleRoute
from slotwise.console.search import exactly
from slotwise.console.urls import url
from slotwise.formats.names import read_name
from slotwise.model.claim_changes import Batch
from slotwise.model.errors import NoFit, NotFound
from slotwise.planning.cluster_form import pools_of, stamp_of
from slotwise.planning.cluster_previews import PoolLoss, checked_change, describe_shortfall
from slotwise.server import operations
from slotwise.server.http.roles import CLAIMANTS
from slotwise.state.fleet import Fleet


async def submit_form(context: ConsoleContext) -> Response:
    form = read_form(context)
    typed = {key: value for key, value in context.fields.items() if key not in ("page_id", "confirmed")}

    # Every check is made under the write lock, where a form that is sent twice gets the first one's answer.
    def batch_for(fleet: Fleet, _: Batch) -> Batch:
        change = checked_change(fleet, form, operations.now())
        if change.losses:
            losses, button = _describe(fleet, change.losses), "Give them up, and save"
            question = Question(f"Save {form.name}?", losses, button, url("new", **typed), ERASURE_WARNING)
            require_confirmation(context, question)
        return change.batch

    try:
        await operations.commit_batch(context.ledger, form.project, Batch(), batch_for)
    except NoFit as error:
        sentences = [describe_shortfall(form, error.shortfalls[0]) if error.shortfalls else error.detail]
        if context.fields.get("fitted") == digest_of(form):
            sentences.insert(0, "It fitted when it was previewed, but the room has been taken since.")
        raise NoFit(" ".join(sentences)) from None
    outcome = f"{'Saved' if form.had else 'Claimed'} {form.name}."
    return done(context, outcome, "claims", q=exactly(project=form.project, cluster=form.name))


async def release_cluster(context: ConsoleContext) -> Response:
    project, name = context.project, read_name(context["name"])

    def batch_for(fleet: Fleet, _: Batch) -> Batch:
        if not (pools := pools_of(fleet, project, name)):
            raise NotFound(f"Project {project!r} has no cluster {name!r}. It may have been released.")
        question = Question(
            f"Release all of {name}?",
            _describe(fleet, [PoolLoss(claim) for claim in pools]),
            f"Release {name}",
            url("claims", q=exactly(project=project, cluster=name)),
            ERASURE_WARNING,
            stamps=list(map(stamp_of, pools)),
        )
        require_confirmation(context, question)
        return Batch(release=tuple(claim.name for claim in pools))

    await operations.commit_batch(context.ledger, project, Batch(), batch_for)
    return done(context, f"Released every pool of {name}.", "claims")


def _describe(fleet: Fleet, losses: list[PoolLoss]) -> dict[str, list[str]]:
    return {loss.words: describe_machines(fleet, loss.claim, loss.staying) for loss in losses}


ROUTES = (
    ConsoleRoute("POST", url("new"), submit_form, CLAIMANTS, form_page=show_form),
    ConsoleRoute("POST", url("cluster"), release_cluster, CLAIMANTS),
)
