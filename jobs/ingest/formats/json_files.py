"""Reading JSON Lines: one object a line, whose nested keys are columns such as `user.id`."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from evenfeed.jobs.config.settings import Input, Settings
from evenfeed.jobs.ingest.formats import layout, lines
from evenfeed.jobs.ingest.formats.layout import Layout, Places
from evenfeed.jobs.ingest.formats.sources import Source
from evenfeed.lake.errors import EvenfeedError

# Numbers stay as written, so that a long id loses no digit. pandas writes a missing value as NaN.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_MOST_KEYS = 5000


def read(source: Source, settings: Settings) -> Layout:
    keys: dict[str, None] = {}
    seen = False
    for block in lines.blocks(source, settings.input):  # an optional key may first appear on any line
        for text in filter(str.strip, block.lines):
            row = _row(text)
            if not seen and row is None and (text.strip() == "{" or text.lstrip().startswith("[")):
                raise _not_json_lines(source)
            seen = True
            if row and len(keys) < _MOST_KEYS:
                keys.update(dict.fromkeys(row))
    if not keys:
        raise _not_json_lines(source) if seen else lines.empty(source)
    names = list(keys)
    kind, places = layout.classify(source, names, settings)
    form = f"{settings.input.encoding} JSON Lines"
    return Layout(kind, form, names, places, lambda: _batches(source, settings.input, names, places))


def _not_json_lines(source: Source) -> EvenfeedError:
    return EvenfeedError(
        f"{source} is not JSON Lines, which has one whole object on each line. Convert it, as with "
        "`jq -c '.[]'`, or give it the right ending."
    )


def _row(text: str) -> dict[str, Any] | None:
    try:
        value = _DECODER.decode(text)
        if "\\ud" in text.lower():  # half of a surrogate pair is valid JSON, but not text
            json.dumps(value, ensure_ascii=False).encode()
        return dict(_flat(value, "")) if isinstance(value, dict) else None
    except (ValueError, RecursionError):
        return None


def _flat(row: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in row.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _text(value: Any, column: str) -> str | None:
    if isinstance(value, list):
        items = [str(item) for item in value if item is not None]
        return " ".join(item.replace(" ", "T") if column == "times" else item for item in items)
    return json.dumps(value) if isinstance(value, bool) else value


def _batches(source: Source, settings: Input, names: list[str], places: Places) -> Iterator[pa.Table]:
    for block in lines.blocks(source, settings):
        found = [(number, text, _row(text)) for number, text in enumerate(block.lines, block.first) if text.strip()]
        if block.last and found and found[-1][2] is None:
            raise lines.cut_short(source, found[-1][0])
        texts = {
            "fault": ["not a JSON object" if row is None else None for _, _, row in found],
            "text": [text if row is None else None for _, text, row in found],
            **{
                column: [_text((row or {}).get(names[at]), column) for _, _, row in found]
                for column, at in places.items()
            },
        }
        numbers = pa.array([number for number, _, _ in found], pa.int64())
        yield pa.table({"line": numbers, **{name: pa.array(values, pa.string()) for name, values in texts.items()}})
