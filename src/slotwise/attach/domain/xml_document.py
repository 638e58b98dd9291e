"""Reads, edits and writes a domain's XML, and leaves what was not edited as its author wrote it.

ElementTree's own parser and writer would rename prefixes, drop the comments around the root, and change every
quote. So prefixes stay part of names here, and a start tag keeps its spelling until its attributes change.
"""

import re
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from slotwise.model import limits
from slotwise.model.errors import BadInput

# Without --security-info, the dump lacks the password of the domain's display.
ASK_FOR_DUMP = "Give what `virsh dumpxml --inactive --security-info` prints."

_TAG = re.compile(rb"""<(?:[^>"']|"[^"]*"|'[^']*')*>""")
_DECLARED_ENCODING = re.compile(r"""\A(\s*<\?xml[^>]*encoding\s*=\s*["'])(?!utf-8)[^"']*""", re.IGNORECASE)
_TEXT_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
_ATTRIBUTE_ESCAPES = _TEXT_ESCAPES | {"'": "&apos;", '"': "&quot;", "\n": "&#10;", "\t": "&#9;"}
_TEXT_TABLE, _ATTRIBUTE_TABLE = str.maketrans(_TEXT_ESCAPES), str.maketrans(_ATTRIBUTE_ESCAPES)
_INDENT = "  "
_LINE_START = re.compile(r"\n[ \t]{0,128}\Z")  # It is bounded, since each new child gets a copy.
_MAX_NODES = 20_000


class XmlDocument:
    """A parsed document. Edit it through `root`, and with the functions of this module."""

    def __init__(self, text: str) -> None:
        self._source = text.removeprefix("\ufeff").lstrip()
        if not self._source:
            raise BadInput(f"The domain's XML is empty. {ASK_FOR_DUMP}")
        self._bytes = self._source.replace("\r\n", "\n").encode()
        self._start_tags: dict[Element, tuple[dict[str, str], str]] = {}
        self._root_start = self._root_end = 0
        try:
            self.root = self._parse()
        except expat.ExpatError as error:
            line = error.lineno + text.count("\n", 0, len(text) - len(self._source))
            raise BadInput(
                f"The domain is not well-formed XML: {expat.ErrorString(error.code)}. Mend line {line}."
            ) from None
        self._children_as_read = {element: list(element) for element in self.root.iter()}
        if len(self._children_as_read) > _MAX_NODES:
            raise BadInput(f"The domain has over {_MAX_NODES:,} elements and comments. Shorten its metadata.")
        self._unedited_root = "".join(self._write(self.root))

    def to_text(self) -> str:
        """Return the document, to be saved as UTF-8."""
        self._indent_edits(self.root, "\n")
        text, root = self._source, "".join(self._write(self.root))
        if root != self._unedited_root:
            text = self._bytes[: self._root_start].decode() + root + self._bytes[self._root_end :].decode()
            text = text.replace("\n", "\r\n") if "\r\n" in self._source else text
        return _DECLARED_ENCODING.sub(r"\1UTF-8", text)

    def _parse(self) -> Element:
        builder = TreeBuilder(insert_comments=True, insert_pis=True)
        parser = expat.ParserCreate("utf-8")
        open_tags: list[re.Match[bytes]] = []

        def match_tag() -> re.Match[bytes]:
            match = _TAG.match(self._bytes, parser.CurrentByteIndex)
            assert match, "the parser is at a tag"
            return match

        def start(tag: str, attributes: dict[str, str]) -> None:
            open_tags.append(start_tag := match_tag())
            if len(open_tags) > limits.DEPTH:
                raise BadInput(f"The domain has over {limits.DEPTH} levels. Flatten its metadata.")
            self._start_tags[builder.start(tag, attributes)] = dict(attributes), start_tag[0].decode()

        def end(tag: str) -> None:
            builder.end(tag)
            start_tag = open_tags.pop()
            if not open_tags:
                end_tag = start_tag if start_tag[0].endswith(b"/>") else match_tag()
                self._root_start, self._root_end = start_tag.start(), end_tag.end()

        def refuse_doctype(*_: object) -> None:
            raise BadInput("The domain has a <!DOCTYPE>, which libvirt has no use for. Remove it.")

        parser.StartElementHandler, parser.EndElementHandler = start, end
        parser.CharacterDataHandler, parser.StartDoctypeDeclHandler = builder.data, refuse_doctype
        parser.CommentHandler, parser.ProcessingInstructionHandler = builder.comment, builder.pi
        parser.Parse(self._bytes, True)
        return builder.close()

    def _indent_edits(self, parent: Element, line_start: str) -> None:
        """Put each new child on a line of its own. Children that were there keep the space before them."""
        children_as_read = self._children_as_read.get(parent, [])
        leads = [parent.text, *(child.tail for child in children_as_read)]
        own_start = _LINE_START.search(parent.text or "") if children_as_read else None
        child_start = own_start[0] if own_start else line_start + _INDENT
        for child in parent:
            self._indent_edits(child, child_start)
        if list(parent) != children_as_read:
            lead_by_child = dict(zip(children_as_read, leads, strict=False))
            end = leads[-1] if children_as_read else line_start
            new_leads = [*(lead_by_child.get(child, child_start) for child in parent), end]
            parent.text = new_leads[0] if len(parent) else None
            for child, tail in zip(parent, new_leads[1:], strict=True):
                child.tail = tail
            self._children_as_read[parent] = list(parent)

    def _write(self, element: Element) -> Iterator[str]:
        if not is_element(element):
            is_comment = getattr(element.tag, "__name__", "") == "Comment"
            yield f"<!--{element.text}-->" if is_comment else f"<?{element.text}?>"
            return
        has_content = bool(element.text or len(element))
        attributes, start_tag = self._start_tags.get(element, (None, ""))
        if attributes != element.attrib or (has_content and start_tag.endswith("/>")):
            pairs = (f" {name}='{value.translate(_ATTRIBUTE_TABLE)}'" for name, value in element.items())
            start_tag = f"<{element.tag}{''.join(pairs)}{'>' if has_content else '/>'}"
        yield start_tag
        if not start_tag.endswith("/>"):
            yield (element.text or "").translate(_TEXT_TABLE)
            for child in element:
                yield from self._write(child)
                yield (child.tail or "").translate(_TEXT_TABLE)
            yield f"</{element.tag}>"


def is_element(node: Element) -> bool:
    """Return whether a child is an element, and not a comment or a processing instruction."""
    return isinstance(node.tag, str)


def build_element(tag: str, *content: Element | str, **attributes: object) -> Element:
    """Return an element with this text and these children. An attribute that is None is left out."""
    element = Element(tag, {name: str(value) for name, value in attributes.items() if value is not None})
    element.text = "".join(part for part in content if isinstance(part, str)) or None
    element.extend(part for part in content if not isinstance(part, str))
    return element


def find_or_add(parent: Element, tag: str) -> Element:
    """Return the first child with this tag. If there is none, add an empty one."""
    child = parent.find(tag)
    if child is None:
        add_child(parent, child := Element(tag))
    return child


def add_child(parent: Element, child: Element) -> None:
    """Add a child after its kind. The first of a kind goes last, but ahead of the long list of devices."""
    tags = [sibling.tag for sibling in parent]
    if child.tag in tags:
        parent.insert(len(tags) - tags[::-1].index(child.tag), child)
    else:
        parent.insert(tags.index("devices") if "devices" in tags else len(tags), child)


def put_children(parent: Element, present: Sequence[Element], wanted: Sequence[Element]) -> None:
    """Put `wanted` where the children `present` are, unless they already say the same."""
    if list(map(_content_of, present)) == list(map(_content_of, wanted)):
        return
    if present:
        position = list(parent).index(present[0])
        parent[position:position] = wanted
        remove_children(parent, present)
    elif wanted:
        add_child(parent, wanted[0])
        position = list(parent).index(wanted[0]) + 1
        parent[position:position] = wanted[1:]


def remove_children(parent: Element, children: Sequence[Element]) -> None:
    """Remove these children. The comments inside them stay behind."""
    removed = set(children)
    kept: list[Element] = []
    for child in parent:
        kept += (node for node in child.iter() if not is_element(node)) if child in removed else [child]
    parent[:] = kept


def _content_of(element: Element) -> object:
    """Return what an element says, without its comments and whitespace."""
    children = [_content_of(child) for child in element if is_element(child)]
    return element.tag, element.attrib, (element.text or "").strip(), children
