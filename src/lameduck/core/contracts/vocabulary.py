"""English words by what they do to a description's meaning."""

import re


def stem(word: str) -> str:
    """Rough, but the same for a word's plural and its tenses."""
    word = word.lower()
    if len(word) > 3:
        word = re.sub(r"ie[sd]$", "y", word)
        word = re.sub(r"(?<=\w{3})(?:ing|ed|ly|(?<![su])s)$", "", word)
        word = re.sub(r"(?<=\w{2})(\w)\1$", r"\1", word).removesuffix("e")
    return word


def _stems(words: str) -> frozenset[str]:
    return frozenset(map(stem, words.split()))


def _groups(groups: str) -> list[frozenset[str]]:
    return [_stems(group) for group in groups.split(",")]


def _alike(groups: str) -> dict[str, str]:
    """Each word's stem, with that of the first word in its group."""
    split = [group.split() for group in groups.split(",")]
    return {stem(word): stem(group[0]) for group in split for word in group}


FILLER = _stems("""
    a an the this that these those it its of to for with by on at in into as from and or is are was
    be been being will would can could may should must shall do does has have which who whose what
    where when whether if you your we our please want wish need use using used given specified
    specify provide supplied desired particular specific certain respective corresponding relevant
    optional required value parameter argument tool here there their them such so then also just
    simply etc via about how new existing full exact valid unique s array list object flag boolean
    definition
""")
OPPOSITE_FILLER = _groups("to from, into from, and or, new existing, list object, array object")

SAME = _alike("""
    id identifier, directory folder dir, url link uri, max maximum most upto, min minimum least,
    get fetch retrieve return obtain read show, make create, delete remove erase, update modify edit
    change, write written save store, search find look lookup, run execute, send sent transmit,
    text string, content body, count number many, repo repository, path location, message msg,
    information info detail, configuration config setting, description describe, name named called,
    start begin, amount sum, item entry element, not no never cannot dont doesnt wont cant,
    second sec, millisecond ms msec millis, minute mins, hour hr, percent percentage pct,
    ascending asc, descending desc, newest latest, oldest earliest, all every, exclude excluding,
    meter metre, kilometer kilometre km, kilogram kg, pound lb lbs, pixel px
""")

DIMENSIONS = _groups("""
    nanosecond ns microsecond millisecond second minute hour day week month year tick frame,
    bit byte kilobyte megabyte gigabyte kb mb gb tb kib mib gib character char token,
    cent dollar euro penny pence yen usd eur gbp jpy satoshi btc wei gwei eth bps percent
    fraction ratio thousand million,
    pixel inch foot feet mile yard meter kilometer millimeter centimeter cm mm percent,
    gram kilogram pound ounce liter litre gallon, pound penny pence dollar euro,
    degree radian celsius fahrenheit kelvin, utc gmt epoch unix
""")
"""Units, by what they measure."""
UNITS = frozenset[str]().union(*DIMENSIONS)

AXES = _groups("""
    ascending descending, newest oldest, first last, before after since until earlier later,
    above below, up down left right top bottom, forward backward back reverse, next previous,
    increase decrease, highest lowest largest smallest,
    higher lower larger smaller greater less more fewer, max min, inclusive exclusive,
    include exclude, absolute relative, source destination,
    inbound outbound inward outward incoming outgoing, sender recipient, buy sell, credit debit,
    net gross, positive negative, clockwise counterclockwise, local remote, public private,
    true false, enable disable, allow deny, sensitive insensitive, append prepend
""")
"""Directions, each beside its opposites."""
DIRECTIONS = frozenset[str]().union(*AXES)
EVERYDAY = _stems("""
    first last before after since until earlier later above below up down left right top bottom
    forward back next previous less more source destination local true false enable disable allow
""")
"""Directions that any remark may hold. They count only where one takes another's place."""

LIMITS = _stems("max min positive negative")
"""A limit that is no longer stated makes no old value wrong."""

NEGATIONS = _stems("not without except unless non")

EFFECTS = _stems("""
    ignore overwrite overwritten replace delete destroy permanent irreversible publish charge
    notify truncate round multiply divide convert recursive per
""")
HARMS = _stems("delete destroy irreversible overwrite charge publish")
CONSEQUENCES = EFFECTS | _stems("now longer instead interpret treat")
"""Words with which an added remark says that the same value does something else."""

ACTIONS = _stems("""
    write update delete move rename set put patch reset run click hover drag type press
    select navigate close open resize install upload checkout commit push merge
""")
"""A tool that is named or introduced by one of these was never read-only, whatever it claimed."""

READINGS = _stems("get list search query view check preview describe status validate plan dry")
LOOKS = _stems("get list search describe")
"""A tool whose name begins with one of these, perhaps after its product's, only reads."""
