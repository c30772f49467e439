"""A bar for the speed-up of each layer or model, as SVG."""

from collections.abc import Sequence
from math import ceil

LEFT, WIDTH, TOP, ROW = 400, 420, 44, 18


def chart(title: str, bars: Sequence[tuple[str, float]]) -> str:
    most = ceil(max(ratio for _, ratio in bars))
    scale, bottom = WIDTH / most, TOP + ROW * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + WIDTH + 50} {bottom + 24}"'
        ' font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="12" y="24" font-size="15">{title}</text>',
    ]
    for row, (label, ratio) in enumerate(bars):
        y, colour = TOP + ROW * row, "#3b76b5" if ratio >= 1 else "#c8553d"
        parts.append(
            f'<text x="{LEFT - 8}" y="{y + 11}" text-anchor="end">{label}</text>'
            f'<rect x="{LEFT}" y="{y}" width="{ratio * scale:.0f}" height="{ROW - 4}" fill="{colour}"/>'
            f'<text x="{LEFT + max(ratio, 1) * scale + 5:.0f}" y="{y + 11}">{ratio:.2f}×</text>'
        )
    tie = f"{LEFT + scale:.0f}"
    parts.append(f'<path d="M{tie} {TOP - 4}V{bottom}" stroke="#222" stroke-dasharray="3"/>')
    parts.append(f'<text x="{tie}" y="{bottom + 14}" text-anchor="middle">the fastest peer</text>')
    return "\n".join([*parts, "</svg>\n"])
