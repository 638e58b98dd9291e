"""The code blocks of the README and the docs."""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support.paths import CHECKOUT

PAGES = sorted(
    str(path.relative_to(CHECKOUT)) for path in (*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"))
)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    info: str
    """What follows the opening fence: a language, and perhaps a word that readers do not see."""
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def language(self):
        return self.info.partition(" ")[0]

    @property
    def file_name(self):
        """A block that starts with `# job.yaml` or `<!-- vm.xml -->` is a file for the reader to save."""
        pattern = {
            "yaml": r"# ([\w-]+\.yaml)\n",
            "xml": r"<!-- ([\w-]+\.xml) -->\n",
            "csv": r"# ([\w-]+\.csv)\n",
            "conf": r"# ([\w-]+\.conf)\n",
        }.get(self.info)
        named = pattern and re.match(pattern, self.text)
        return named[1] if named else None


def blocks_in(text, page):
    return [
        Block(page, token.map[0] + 1, token.info.strip(), token.content)
        for token in MarkdownIt().parse(text)
        if token.type in ("fence", "code_block")
    ]


def blocks_of(page):
    return blocks_in((CHECKOUT / page).read_text(encoding="utf-8"), page)
