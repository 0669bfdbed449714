"""The label tables that are known by name. A new one is an entry in `FORMATS`.

Columns are written in lower case without spaces or punctuation, as `column_key` gives them.
"""

import dataclasses

from tfrecords_builder import names
from tfrecords_builder.splitting.patients import patient_in


def column_key(name: str) -> str:
    return "".join(names.words(name))


def _keys(text: str) -> tuple[str, ...]:
    return tuple(text.split())


@dataclasses.dataclass(frozen=True)
class TableFormat:
    """Of each role's columns, the first that a table has is used."""

    name: str
    file: tuple[str, ...]
    label: tuple[str, ...] = ()
    patient: tuple[str, ...] = _keys(
        "patient patientid patientno patientnumber subject subjectid personid participant participantid patientcode "
        "patid ptid pid mrn caseid patientname"
    )
    source: tuple[str, ...] = _keys("source datasource hospital institution centre center dataset")
    split: tuple[str, ...] = _keys("split subset partition set datasplit traintest phase dataset fold usage")
    required: tuple[str, ...] = ()  # columns that tell it from another table with this file and label column
    file_pattern: str = ""  # or else what its file names look like
    any_label: bool = False  # the label is in whichever of the label columns is filled
    marks: tuple[str, ...] = ()  # multi-label columns of 1, 0, -1 or blank
    several_labels: bool = False  # multi-label, joined by |
    values: tuple[str, ...] = ()  # the labels that it can have
    patient_pattern: str = ""
    origin: str = ""  # the source of all its rows
    lateral_pattern: str = ""
    names_restart: bool = False  # each split numbers its images anew
    label_rank: int = 0  # where two tables list an image, a higher rank's label is only kept as a further column
    renamed: dict[str, str] = dataclasses.field(default_factory=dict)  # further columns; an empty name drops one

    def patient_of(self, path: str) -> str:
        return patient_in(path, self.patient_pattern) if self.patient_pattern else ""


_GRADES = _keys("0 1 2 3 4")
_CHEXPERT_FINDINGS = (
    *("No Finding", "Enlarged Cardiomediastinum", "Cardiomegaly", "Lung Opacity", "Lung Lesion", "Edema"),
    *("Consolidation", "Pneumonia", "Atelectasis", "Pneumothorax", "Pleural Effusion", "Pleural Other", "Fracture"),
    "Support Devices",
)

GENERIC = TableFormat(
    "table",
    file=_keys(
        "path filepath imagepath imgpath file filename imagefile imagefilename image imagename imgname img fname "
        "imageid imgid imageindex idcode fileid sopinstanceuid id name"
    ),
    label=_keys(
        "label labels class classname diagnosis target grade level category drgrade drlevel drlevels finding findings "
        "classid severity dx outcome"
    ),
)

# The first that fits is taken, so one that resembles another comes before it.
FORMATS = (
    TableFormat(
        "chexpert",
        file=("path",),
        marks=_CHEXPERT_FINDINGS,
        required=("enlargedcardiomediastinum", "supportdevices"),
        patient_pattern=r"patient\d+",
        origin="chexpert",
        lateral_pattern=r"_lateral",
        renamed={"sex": "sex", "age": "age", "appa": "view"},
    ),
    TableFormat(
        "nih",
        file=("imageindex",),
        label=("findinglabels",),
        several_labels=True,
        patient_pattern=r"^0*(\d+)_\d{3}\b",
        origin="nih",
        renamed={
            **{"patientage": "age", "patientgender": "sex", "patientsex": "sex", "viewposition": "view"},
            **dict.fromkeys(_keys("originalimagewidth height originalimagepixelspacingx y"), ""),
        },
    ),
    # RSNA's patientId names an image, not a person.
    TableFormat(
        "rsna",
        file=("patientid",),
        label=("target",),
        patient=(),
        required=("width", "height"),
        values=("0", "1"),
        origin="rsna",
        renamed=dict.fromkeys(_keys("x y width height"), ""),
    ),
    TableFormat(
        "rsna",
        file=("patientid",),
        label=("class",),
        patient=(),
        file_pattern=r"[0-9a-f]{8}-[0-9a-f-]{27}",
        origin="rsna",
        label_rank=1,
    ),
    TableFormat(
        "messidor2",
        file=("imageid", "idcode"),
        label=("adjudicateddrgrade", "diagnosis"),
        required=("adjudicateddme",),
        values=_GRADES,
        origin="messidor2",
    ),
    TableFormat(
        "aptos", file=("idcode",), label=("diagnosis",), file_pattern=r"[0-9a-f]{12}", values=_GRADES, origin="aptos"
    ),
    TableFormat(
        "eyepacs",
        file=GENERIC.file,
        label=("level", "grade"),
        file_pattern=r"\d+_(left|right)(\.\w+)?",
        values=_GRADES,
        patient_pattern=r"^(\d+)_(?:left|right)",
        origin="eyepacs",
    ),
    TableFormat(
        "idrid",
        file=("imagename",),
        label=("retinopathygrade",),
        required=("riskofmacularedema",),
        values=_GRADES,
        origin="idrid",
        names_restart=True,
    ),
    TableFormat(
        "deepdrid",
        file=("imagepath",),
        label=("lefteyedrlevel", "righteyedrlevel"),
        any_label=True,
        values=(*_GRADES, "5"),
        patient_pattern=r"^(\d+)_[lr]\d",
        origin="deepdrid",
        renamed={"imageid": ""},
    ),
)
