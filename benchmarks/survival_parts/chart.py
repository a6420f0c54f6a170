"""The runs that did not end right by themselves, as an SVG with its own ground."""

from benchmarks.survival_parts.tables import faulted

WIDTH, LEFT, SPAN, TOP, ROW = 860, 248, 320, 108, 32
_STYLE = """
svg { --ground: #ffffff; --ink: #1f2328; --faint: #59636e; --line: #d1d9e0;
  --asked: #c2410c; --damaged: #6d48c7; font: 14px system-ui, sans-serif }
@media (prefers-color-scheme: dark) { svg { --ground: #0d1117; --ink: #f0f6fc; --faint: #9198a1;
  --line: #3d444d; --asked: #fb923c; --damaged: #9d7bf0 } }
text { fill: var(--ink) } .faint { fill: var(--faint); font-size: 13px } .bold { font-weight: 600 }
.title { font-size: 17px; font-weight: 600 } .end { text-anchor: end }
.asked { fill: var(--asked) } .damaged { fill: var(--damaged) }
.ground { fill: var(--ground); stroke: var(--line) }
"""


def draw(results):
    judged = {name: faulted(runs) for name, runs in results.items()}
    harm = {name: _not_right(runs) for name, runs in judged.items()}
    total, height = len(next(iter(judged.values()))), TOP + ROW * len(results) + 8
    scale = SPAN / max(1, *map(sum, harm.values()))
    title = f"Runs that did not end right with no person, of {total:,}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        _box(0.5, 0.5, WIDTH - 1, height - 1, "ground"),
        _text(24, 36, title, "title"),
        _box(24, 53, 12, 12, "asked"),
        _text(42, 64, "Ended right once a person saw to it", "faint"),
        _box(340, 53, 12, 12, "damaged"),
        _text(
            358, 64, "Ended wrong: an effect repeated, missing or with the wrong meaning", "faint"
        ),
        _text(WIDTH - 140, TOP - 12, "Right, no person", "faint end"),
        _text(WIDTH - 24, TOP - 12, "Needless stops", "faint end"),
    ]
    for row, (name, (asked, damaged)) in enumerate(harm.items()):
        y, weight = TOP + ROW * row, "bold" if name.startswith("Lameduck") else ""
        needless = sum(one.needless for one in judged[name]) / total
        end = LEFT + (asked + damaged) * scale
        parts += [
            _text(LEFT - 12, y + 14, name, f"end {weight}"),
            _box(LEFT, y, asked * scale, 18, "asked"),
            _box(LEFT + asked * scale + 1, y, damaged * scale, 18, "damaged"),
            _text(end + 9, y + 14, f"{asked} + {damaged}", weight),
            _text(WIDTH - 140, y + 14, f"{1 - (asked + damaged) / total:.1%}", f"end {weight}"),
            _text(WIDTH - 24, y + 14, f"{needless:.1%}", f"end {weight}"),
        ]
    return "\n".join([*parts, "</svg>\n"])


def _not_right(judged):
    """Those that only needed a person, and the rest."""
    wrong = sum(bool(one.unfinished or one.repeated or one.wrong) for one in judged)
    return sum(not one.right for one in judged) - wrong, wrong


def _text(x, y, words, style):
    return f'<text x="{x:g}" y="{y}" class="{style.strip()}">{words}</text>'


def _box(x, y, width, height, style):
    return f'<rect x="{x:g}" y="{y}" width="{width:g}" height="{height}" rx="2" class="{style}"/>'
