"""Draws each link's time as a share of LLVM's."""

from dataclasses import dataclass
from html import escape

LEFT, WIDTH, ROW, TOP = 330, 380, 26, 40


@dataclass
class Bars:
    """One link's times, in milliseconds."""

    name: str
    llvm: float
    fatlink: float
    floor: float | None


def draw(links: list[Bars]) -> str:
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LEFT + WIDTH + 80}" height="{TOP + ROW * len(links) + 10}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{LEFT}" y="22">Grey: LLVM 22. Blue: fatlink. Black mark: the floor.</text>',
    ]
    for index, link in enumerate(links):
        y = TOP + ROW * index
        parts += [
            f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{escape(link.name)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{WIDTH}" height="18" fill="#d5d8dc"/>',
            f'<rect x="{LEFT}" y="{y}" width="{WIDTH * link.fatlink / link.llvm:.1f}" height="18" fill="#2a6fbb"/>',
            f'<text x="{LEFT + WIDTH + 10}" y="{y + 14}">{link.llvm / link.fatlink:.1f}x</text>',
        ]
        if link.floor:
            parts.append(f'<rect x="{LEFT + WIDTH * link.floor / link.llvm:.1f}" y="{y - 2}" width="2" height="22"/>')
    return "\n".join([*parts, "</svg>\n"])
