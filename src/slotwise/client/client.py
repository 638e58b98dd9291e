"""A typed client for the native API."""

from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any, Self, TypeVar
from urllib.parse import quote
from uuid import UUID

from slotwise.client.transport import Transport
from slotwise.documents.fields import Field
from slotwise.documents.names import read_name
from slotwise.model import limits
from slotwise.model.answers import Capacity, DeviceStatus, HostStatus, Page, PlanAnswer
from slotwise.model.claims import DEFAULT_PROJECT, Attachment, Claim
from slotwise.model.hosts import Host, LabelChange
from slotwise.model.requests import Request, Where

T = TypeVar("T")
Document = Mapping[str, Any]


class Client:
    """Talks to one ledger. Refusals and failures are raised as subclasses of `SlotwiseError`.

    `url` and `token` default to SLOTWISE_URL and SLOTWISE_TOKEN, and then to the server that this user
    runs on this machine. `url` may list several servers, with commas. HTTPS trusts `ca_file`, or
    SLOTWISE_CA_FILE, or else the system's authorities.
    Wherever a `Request` or `Host` is taken, a mapping of the same shape will do.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        project: str = DEFAULT_PROJECT,
        timeout: float = 60,
        ca_file: str | PathLike[str] | None = None,
    ) -> None:
        self._transport = Transport(url, token, timeout, ca_file)
        self.url, self.project = self._transport.url, project

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def claim(self, name: str, request: Request | Document) -> Claim:
        """Raises `NoFit`, `Undecided` or `NameTaken`. The same request again returns the same claim."""
        return self._transport.call(Claim, "PUT", _path("claims", name), request, project=self.project)

    def get_claim(self, name: str) -> Claim:
        return self._transport.call(Claim, "GET", _path("claims", name), project=self.project)

    def claims(
        self, *, host: str | None = None, resource_class: str | None = None, all_projects: bool = False
    ) -> Iterator[Claim]:
        query = {"project": self.project, "all_projects": all_projects, "host": host, "class": resource_class}
        return self._pages(Page[Claim], "/v1/claims", query)

    def attachment(self, name: str, *, replica: int = 0) -> Attachment:
        """The libvirt XML, QEMU arguments and CDI spec for one replica."""
        path = f"{_path('claims', name)}/attachment"
        return self._transport.call(Attachment, "GET", path, project=self.project, replica=replica)

    def release(self, name: str, *, uuid: str | UUID | None = None) -> None:
        """With `uuid`, a newer claim of the same name is left alone, and `WrongUuid` is raised."""
        headers = {"If-Match": f'"{read_name(Field(str(uuid), "uuid"))}"'} if uuid is not None else {}
        self._transport.send("DELETE", _path("claims", name), None, {"project": self.project}, headers)

    def capacity(self, request: Request | Document) -> Capacity:
        return self._transport.call(Capacity, "POST", "/v1/capacity", request, project=self.project)

    def plan(self, requests: Iterable[Request | Document], *, without: Iterable[str] = ()) -> PlanAnswer:
        """Whether all would fit together, were the claims named in `without` released."""
        body = {"requests": _listed(requests), "without": _listed(without)}
        return self._transport.call(PlanAnswer, "POST", "/v1/plan", body, project=self.project)

    def report(self, host: Host | Document) -> HostStatus:
        """Add a host, or replace its last report."""
        name = host.name if isinstance(host, Host) else host.get("name")
        return self._transport.call(HostStatus, "PUT", _path("hosts", name), host)

    def get_host(self, name: str) -> HostStatus:
        return self._transport.call(HostStatus, "GET", _path("hosts", name))

    def hosts(
        self, *, resource_class: str | None = None, traits: Iterable[str] = (), where: Where | None = None
    ) -> Iterator[HostStatus]:
        return self._pages(Page[HostStatus], "/v1/hosts", _selecting(resource_class, traits, where))

    def label_host(
        self,
        name: str,
        attributes: Mapping[str, str | None] | None = None,
        *,
        add_traits: Iterable[str] = (),
        remove_traits: Iterable[str] = (),
    ) -> HostStatus:
        """Labels survive reports. An attribute set to None is removed."""
        change = LabelChange(
            dict(attributes or {}), tuple(_listed(add_traits)), tuple(_listed(remove_traits))
        )
        return self._transport.call(HostStatus, "PATCH", f"{_path('hosts', name)}/labels", change)

    def remove_host(self, name: str) -> None:
        """Raises `InUse` while anything on it is held."""
        self._transport.send("DELETE", _path("hosts", name), None, {}, {})

    def devices(
        self,
        *,
        host: str | None = None,
        state: str | None = None,
        resource_class: str | None = None,
        traits: Iterable[str] = (),
        where: Where | None = None,
    ) -> Iterator[DeviceStatus]:
        query = {"host": host, "state": state, **_selecting(resource_class, traits, where)}
        return self._pages(Page[DeviceStatus], "/v1/devices", query)

    def _pages(self, page_type: type[Page[T]], path: str, query: dict[str, Any]) -> Iterator[T]:
        after = None
        while True:
            page = self._transport.call(page_type, "GET", path, limit=limits.PAGE, after=after, **query)
            yield from page.items
            if (after := page.next) is None:
                return


def _path(collection: str, name: object) -> str:
    text = read_name(Field(name, "the name")) if collection == "claims" else Field(name, "the name").text()
    return f"/v1/{collection}/{quote(text, safe='').replace('.', '%2E')}"


def _selecting(resource_class: str | None, traits: Iterable[str], where: Where | None) -> dict[str, Any]:
    pairs = [f"{name}={value}" for name, wanted in (where or {}).items() for value in _listed(wanted)]
    return {"class": resource_class, "trait": _listed(traits), "where": pairs}


def _listed(given: Any) -> list[Any]:
    """As in files, a lone value is a list of one."""
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]
