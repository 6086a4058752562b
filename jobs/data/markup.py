"""A headline as a reader sees it, without the entities and HTML that a site's systems leave in it."""

import html
import re
from html.entities import html5
from html.parser import HTMLParser

import pyarrow as pa
import pyarrow.compute as pc

_INLINE_TAGS = re.compile(
    "a|abbr|acronym|b|bdi|bdo|big|blink|cite|code|data|del|dfn|em|font|i|ins|kbd|label|link|mark|meta|nobr|o:p|q|rp|"
    "rt|ruby|s|samp|script|small|span|strike|strong|style|sub|sup|time|tt|u|var|wbr"
)
_SEPARATING_TAGS = re.compile(
    "address|article|aside|audio|blockquote|body|br|button|caption|center|dd|details|div|dl|dt|embed|figcaption|"
    "figure|footer|form|h[1-6]|head|header|hr|html|iframe|img|input|li|main|nav|noscript|object|ol|p|path|picture|"
    "pre|section|source|summary|svg|table|tbody|td|tfoot|th|thead|title|tr|ul|video"
)
# Any other word with no value shows that the brackets hold prose, as in "a<b and b>c".
_BARE_ATTRIBUTES = re.compile(
    r"allowfullscreen|alt|async|autoplay|class|controls|defer|download|hidden|itemscope|loop|muted|nowrap|\w+-[\w-]+"
)
_BRACKETS = re.compile(r"""</?[a-zA-Z](?:=\s*"[^"<]*"|=\s*'[^'<]*'|[^<>])*+>""")
# No span passes a second opening, so a title full of unclosed ones takes linear time.
_UNSEEN = re.compile(r"(?is)<!--(?:(?!<!--).)*?-->|<(script|style)(?=[\s>])(?:(?!<\1).)*?</\1\s*>")
_CDATA = re.compile(r"(?is)<!\[CDATA\[((?:(?!<!\[CDATA\[).)*?)\]\]>")
# `html.unescape` alone also decodes names with no semicolon, and would turn "rock&copy" into "rock©".
_ENTITY = re.compile(r"&(#[0-9]{1,8};|#[xX][0-9a-fA-F]{1,8};|[a-zA-Z][a-zA-Z0-9]*;)")
# Each system that a title passes through may escape it once more.
_MOST_ESCAPES = 10


def plain_title(title: str) -> str:
    """Decode entities, and drop HTML tags, comments and CDATA wrappers. A title with none of them is unchanged."""
    for _ in range(_MOST_ESCAPES):
        untagged = _BRACKETS.sub(_without_tag, _UNSEEN.sub("", _CDATA.sub(r"\1", title)))
        decoded = _ENTITY.sub(_decoded, untagged)
        if decoded == title:
            break
        title = " ".join(decoded.split())
    return title


def plain_titles(titles: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """`plain_title` of a column. Only the distinct titles that could hold markup pass through Python."""
    suspects = pc.unique(titles.filter(pc.match_substring_regex(titles, "<|&[#0-9a-zA-Z]+;")))
    plain = pa.array(map(plain_title, suspects.to_pylist()), titles.type)
    return pc.coalesce(pc.take(plain, pc.index_in(titles, suspects)), titles) if len(suspects) else titles


def with_plain_titles(rows: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
    return rows.set_column(rows.schema.get_field_index("title"), "title", plain_titles(rows["title"]))


def _decoded(entity: re.Match[str]) -> str:
    return html.unescape(entity[0]) if entity[1].startswith("#") else html5.get(entity[1], entity[0])


def _without_tag(brackets: re.Match[str]) -> str:
    """What stands in place of text in angle brackets: nothing or a space for an HTML tag, and otherwise itself."""
    tag = _Tag()
    tag.feed(brackets[0].replace("</", "<", 1))
    if tag.holds_prose:
        return brackets[0]
    if _SEPARATING_TAGS.fullmatch(tag.name):
        return " "
    return "" if _INLINE_TAGS.fullmatch(tag.name) else brackets[0]


class _Tag(HTMLParser):
    name = ""
    holds_prose = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.name = tag
        self.holds_prose = any(value is None and not _BARE_ATTRIBUTES.fullmatch(name) for name, value in attrs)
