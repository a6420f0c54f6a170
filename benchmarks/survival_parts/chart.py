"""The runs that came to harm, as an SVG. It has its own ground, so it reads on any page."""

from benchmarks.survival_parts.tables import faulted, outcomes

WIDTH, LEFT, SPAN, TOP, ROW = 820, 248, 384, 108, 32
_STYLE = """
svg { --ground: #ffffff; --ink: #1f2328; --faint: #59636e; --line: #d1d9e0;
  --stranded: #c2410c; --damaged: #6d48c7; font: 14px system-ui, sans-serif }
@media (prefers-color-scheme: dark) { svg { --ground: #0d1117; --ink: #f0f6fc; --faint: #9198a1;
  --line: #3d444d; --stranded: #fb923c; --damaged: #9d7bf0 } }
text { fill: var(--ink) } .faint { fill: var(--faint); font-size: 13px } .bold { font-weight: 600 }
.title { font-size: 17px; font-weight: 600 } .end { text-anchor: end }
.stranded { fill: var(--stranded) } .damaged { fill: var(--damaged) }
.ground { fill: var(--ground); stroke: var(--line) }
"""


def draw(results):
    judged = {name: faulted(runs) for name, runs in results.items()}
    harm = {name: outcomes(runs)[2:] for name, runs in judged.items()}
    total, height = len(next(iter(judged.values()))), TOP + ROW * len(results) + 8
    scale = SPAN / max(1, *map(sum, harm.values()))
    title = f"Runs that came to harm, of {total:,}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        _box(0.5, 0.5, WIDTH - 1, height - 1, "ground"),
        _text(24, 36, title, "title"),
        _box(24, 53, 12, 12, "stranded"),
        _text(42, 64, "Stranded: stopped with a group half done", "faint"),
        _box(340, 53, 12, 12, "damaged"),
        _text(358, 64, "Damaged: an effect repeated, or with the wrong meaning", "faint"),
        _text(WIDTH - 24, TOP - 12, "Needless stops", "faint end"),
    ]
    for row, (name, (stranded, damaged)) in enumerate(harm.items()):
        y, weight = TOP + ROW * row, "bold" if name.startswith("Lameduck") else ""
        needless = sum(one.needless for one in judged[name]) / total
        end = LEFT + (stranded + damaged) * scale
        parts += [
            _text(LEFT - 12, y + 14, name, f"end {weight}"),
            _box(LEFT, y, stranded * scale, 18, "stranded"),
            _box(LEFT + stranded * scale + 1, y, damaged * scale, 18, "damaged"),
            _text(end + 9, y + 14, f"{stranded} + {damaged}", weight),
            _text(WIDTH - 24, y + 14, f"{needless:.1%}", f"end {weight}"),
        ]
    return "\n".join([*parts, "</svg>\n"])


def _text(x, y, words, style):
    return f'<text x="{x:g}" y="{y}" class="{style.strip()}">{words}</text>'


def _box(x, y, width, height, style):
    return f'<rect x="{x:g}" y="{y}" width="{width:g}" height="{height}" rx="2" class="{style}"/>'
