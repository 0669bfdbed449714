"""audit.html: the counts and the findings, with pictures, in one file."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from tfrecords_builder.images.png import decode_png
from tfrecords_builder.images.preprocessing import resize, with_channels
from tfrecords_builder.rows import Listing, Row
from tfrecords_builder.storage import layout
from tfrecords_builder.storage.contents import Contents

_PICTURE_SIDE, _EXAMPLES, _PICTURES_EACH, _CLASSES_SHOWN = 144, 12, 6, 16


def write_audit_page(folder: Path, name: str, summary: dict[str, Any], listing: Listing, contents: Contents) -> None:
    scan = contents.scan
    positions = {row: position for position, row in enumerate(scan.rows)}

    def card(row: Row) -> dict[str, Any]:
        if (position := positions.get(row)) is None:
            return {"row": row, "label": row.label}
        image = with_channels(decode_png(scan.pngs[position]), contents.preprocessing.channels)
        jpeg = io.BytesIO()
        Image.fromarray(with_channels(resize(image, _PICTURE_SIDE), 3)).save(jpeg, "JPEG", quality=80)
        label = contents.task.describe(contents.labels[position])
        return {"row": row, "label": label, "picture": base64.b64encode(jpeg.getvalue()).decode()}

    findings = [
        (finding, [list(map(card, example[:_PICTURES_EACH])) for example in finding.examples[:_EXAMPLES]])
        for finding in listing.findings
    ]
    membership = contents.task.membership(contents.labels[contents.stored]).T
    by_class = dict(zip(contents.task.classes[:_CLASSES_SHOWN], membership, strict=False)) or {"": slice(None)}
    samples = {
        label: [card(scan.rows[position]) for position in contents.stored[chosen][:_PICTURES_EACH]]
        for label, chosen in by_class.items()
    }
    template = jinja2.Template(Path(__file__).with_name("page.html").read_text("utf-8"), autoescape=True)
    page = template.render(name=name, summary=summary, findings=findings, samples=samples)
    (folder / layout.AUDIT).write_text(page, "utf-8", errors="backslashreplace")
