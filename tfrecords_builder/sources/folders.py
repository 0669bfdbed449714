"""Splits and classes from the folders that images lie in."""

import collections
import functools
import re
import statistics
from collections.abc import Sequence

from tfrecords_builder import names
from tfrecords_builder.errors import InputError
from tfrecords_builder.options import BuildOptions
from tfrecords_builder.rows import Row

_Route = tuple[str, ...]

_CONTAINER = re.compile(
    r"(all |raw |original |resized )?(images?|imgs?|pictures|photos|scans?|x ?rays?|cxrs?|radiographs|files|data"
    r"|datasets?|archive|png|jpe?g|tiff?|dicoms?|dcm|labell?ed|batch|part|raw|originals?)( ?\d+)?"
)
_AUGMENTED = re.compile(
    r"[\W_]*((?<![a-z])aug(?![a-z])|augment[a-z]*|(?<![a-z])(flipp|rotat|mirror|cropp|resiz|preprocess)ed)[\W_\d]*",
    re.IGNORECASE,
)
_SITE = re.compile(
    r"(?!.*(acquired|involv))(.* )?(site|hospital|clinic|cent(re|er)|institut\w+|scanner|cohort)( ?\w+)?"
)
_ROUND = re.compile(
    r"(fold|batch|part|set|visit|day|week|session|trial|study|folder) ?(\d+|[a-z])|(19|20)\d\d( ?\d\d){0,2}"
)
_VIEW = re.compile(r"left|right|l|r|od|os|ap|pa|frontal|lateral|cc|mlo|axial|coronal|sagittal|\d+ ?x|t[12]\w?|flair")
_RESULT = re.compile(r"(?:study|series) ?\d+ (positive|negative|normal|abnormal)")
_MAX_CLASSES, _MANY_CLASSES, _FEW_IMAGES = 40, 10, 5


def folders_of(row: Row) -> list[str]:
    return row.path.split("/")[:-1]


@functools.lru_cache(maxsize=4096)
def _split_of_folder(name: str) -> str:
    is_result = {"positive", "negative"} & set(names.words(name))  # "test negative" is a class
    return "" if is_result else names.split_named(name)


def split_of(row: Row) -> str:
    """That of the innermost folder which names one."""
    return next(filter(None, map(_split_of_folder, reversed(folders_of(row)))), "")


@functools.lru_cache(maxsize=4096)
def _matches(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.fullmatch(" ".join(names.tokens(name))) or pattern.fullmatch(names.simplified(name)))


def telling_folders(row: Row) -> _Route:
    """The folders that may name a class or a patient."""
    return tuple(
        name
        for name in folders_of(row)
        if not (_split_of_folder(name) or _matches(_CONTAINER, name) or names.is_unlabelled(name))
    )


def site_of(row: Row) -> str:
    return next((name for name in row.folders if _matches(_SITE, name)), "")


@functools.lru_cache(maxsize=4096)
def _class_name(folder: str) -> str:
    """The class that a folder may stand for: `normal` for `normal_augmented`, and none for a site or a study."""
    if result := _RESULT.fullmatch(names.simplified(folder)):
        return result[1]
    name = _AUGMENTED.sub(" ", folder).strip() if _AUGMENTED.search(folder) else folder
    return "" if names.is_patient(name) or any(_matches(kind, name) for kind in (_CONTAINER, _SITE, _ROUND)) else name


def _route(row: Row) -> _Route:
    """The names on the row's path that may be its class."""
    folders = folders_of(row)
    if any(map(names.is_unlabelled, folders)):
        return ()
    last_split = max((at for at, name in enumerate(folders) if _split_of_folder(name)), default=-1)
    usable = list(filter(_class_name, row.folders))
    return tuple(map(_class_name, [name for name in usable if name in folders[last_split + 1 :]] or usable))


def _without_wrappers(routes: set[_Route]) -> dict[_Route, _Route]:
    """A folder that holds the same classes as lie beside it is more of those, whatever it is called."""
    children = collections.defaultdict(set)
    for route in routes:
        for depth, name in enumerate(route):
            children[route[:depth]].add(name.casefold())

    def is_wrapper(route: _Route) -> bool:
        own = children.get(route, set())
        return bool(own - {route[-1].casefold()}) and own <= children[route[:-1]] and not all(map(str.isdigit, own))

    return {route: tuple(name for at, name in enumerate(route, 1) if not is_wrapper(route[:at])) for route in routes}


def _class_depth(routes: collections.Counter[_Route], options: BuildOptions) -> int:
    """Where the classes are: the first level that has a healthy class among others, or else the first that varies."""
    levels = [collections.Counter[str]() for _ in range(min(map(len, routes)))]
    for route, count in routes.items():
        for level, name in zip(levels, route, strict=False):
            level[name] += count
    varying = [depth for depth, level in enumerate(levels) if len(level) > 1]
    if healthy := [d for d in varying if any(names.is_negative(name) and not name.isdigit() for name in levels[d])]:
        return healthy[0]
    if not varying:
        return len(levels) - 1
    first, *inner = varying
    for depth in inner:
        # The same few names in every folder could be the classes just as well.
        is_crossed = len({(route[first], route[depth]) for route in routes}) >= 1.5 * len(levels[depth])
        if not is_crossed or look_like_patients(levels[depth]) or all(_matches(_VIEW, n) for n in levels[depth]):
            continue
        are_numbers = all(map(str.isdigit, levels[depth]))
        if look_like_patients(levels[first]) or all(_matches(_VIEW, name) for name in levels[first]):
            return depth if not are_numbers or "0" in levels[depth] else first
        if not are_numbers or ("0" in levels[depth] and len(levels[depth]) <= _FEW_IMAGES):
            outer_names, inner_names = (",".join(sorted(levels[at])) for at in (first, depth))
            raise InputError(
                f"The classes in {options.input} could be the outer folders or the inner ones. Pass "
                f"--classes={outer_names} or --classes={inner_names}."
            )
    return first


def class_folders(rows: Sequence[Row], options: BuildOptions) -> dict[Row, str]:
    """The class of each row that lies in a class's folder."""
    if given := set(map(names.spelling_key, options.classes)):
        return {row: name for row in rows for name in folders_of(row) if names.spelling_key(name) in given}
    routes = {row: route for row in rows if (route := _route(row))}
    plain = _without_wrappers(set(routes.values()))
    routes = {row: plain[route] for row, route in routes.items()}
    depth = _class_depth(collections.Counter(routes.values()), options) if routes else 0
    return {row: route[depth] for row, route in routes.items()}


def look_like_patients(sizes: collections.Counter[str]) -> bool:
    """`sizes` are the numbers of images in folders of one level."""
    if len(sizes) > 2 and all(re.search(r"\d{3}", name) or names.is_digest(name) for name in sizes):
        return True
    is_series = len({names.shape(name) for name in sizes}) == 1 and len(sizes) > _MANY_CLASSES + 2
    is_sparse = len(sizes) >= _MANY_CLASSES and statistics.median(sizes.values()) < _FEW_IMAGES
    return len(sizes) > _MAX_CLASSES or is_sparse or (is_series and not names.has_word(min(sizes), "class grade"))


def apply_class(row: Row, name: str) -> None:
    """The other folders may still be patients'."""
    row.label = name
    row.folders = tuple(folder for folder in row.folders if name not in (folder, _class_name(folder)))
