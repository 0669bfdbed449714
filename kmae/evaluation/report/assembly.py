"""What a run's report and a study's have in common: all but their scores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kmae.evaluation.formatting import format_fraction
from kmae.evaluation.report.breakdown import add_breakdown
from kmae.evaluation.report.cautions import cautions, thin_classes
from kmae.evaluation.report.curves import add_curves
from kmae.evaluation.report.decisions import add_decisions
from kmae.evaluation.report.embedding import add_embedding
from kmae.evaluation.report.page import Page
from kmae.evaluation.report.patients import add_patients
from kmae.evaluation.report.provenance import add_provenance
from kmae.evaluation.report.style import figure_style
from kmae.evaluation.results import Predictions, RunResults
from kmae.evaluation.study import arms_of, fullest
from kmae.labels import LabelSpace

PRIVATE_PAGE = "private/patients.html"


@contextmanager
def report(folder: Path, cells: Sequence[RunResults], title: str, subtitle: str) -> Iterator[Page]:
    """Gives the page to add the scores to, then adds the other sections and writes both pages."""
    page = Page(folder / "report.html", folder / "report", title, subtitle, cautions(cells))
    warning = "This page and its folder show patients' images, ids and file names. Pass on report.html without them."
    private = Page(folder / PRIVATE_PAGE, (folder / PRIVATE_PAGE).parent, f"Images: {title}", subtitle, [warning])
    private.link("Back to the report", "../report.html")
    arms = arms_of(cells)
    shown = fullest(arms)
    with figure_style():
        if shown:
            page.cautions += thin_classes(shown[0].first, shown[0].cells[0].final_name)
        yield page
        if shown:
            page.heading("Decisions")
            if len(cells) > 1:
                fraction = format_fraction(shown[0].label_fraction)
                page.paragraph(
                    f"This section, subgroups and t-SNE show each method's first seed at {fraction} of the labels."
                )
            else:
                page.paragraph(f"This section is about the {cells[0].final_name} split. {cells[0].info.decision_rule}")
            add_decisions(page, {arm.experiment: arm.first for arm in shown})
            add_breakdown(page, {arm.experiment: arm.first for arm in shown})
        add_curves(page, cells)
        add_embedding(page, private, arms)
        add_patients(private, cells)
    add_provenance(page, cells)
    page.heading("Patients' images")
    page.paragraph("This page holds no patient's image, id or file name. Those are on a second page, kept apart:")
    page.link("The most confident mistakes, and reconstructions", PRIVATE_PAGE)
    private.write()
    page.write()


def reading_of(space: LabelSpace) -> str:
    if space.positive_index is not None:
        return f"The positive class is {space.positive_class}."
    over = "findings" if space.multilabel else "classes"
    return f"Recall, specificity, precision, F1 and AUC are plain means over the {over}."


def size_of(split: Predictions) -> str:
    if not split.images["patient"].fillna("").any():
        return f"{len(split):,} images without patient ids, taken as {split.patients:,} patients"
    return f"{len(split):,} images of {split.patients:,} patients"
