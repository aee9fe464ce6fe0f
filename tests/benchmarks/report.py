"""Prints figures as they come, and draws those that have a peer."""

from html import escape

BAR, ROW, WIDTH, LEFT = 16, 66, 720, 130


def shown(value, unit):
    digits = 0 if value >= 100 else 1 if value >= 10 else 2
    return f"{value:,.{digits}f} {unit}".strip()


class Report:
    def __init__(self):
        self.missed = []
        self._charted = []

    def figure(self, name, value, unit, at_most=None, at_least=None):
        print(f"{name}: {shown(value, unit)}{self._verdict(name, value, at_most, at_least)}")

    def beside(self, name, ours, peer, theirs, unit, at_least=None, at_most=None):
        ratio = ours / theirs
        verdict = self._verdict(name, ratio, at_most, at_least)
        print(f"{name}: {shown(ours, unit)}; {peer} {shown(theirs, unit)}; {ratio:.2f}x{verdict}")
        if verdict and peer in ("OPA", "in-tree quota"):
            better = "higher" if at_least else "lower"
            self._charted.append((f"{name} ({better} is better)", ours, peer, theirs, unit))

    def _verdict(self, name, value, at_most, at_least):
        if not (at_most or at_least):
            return ""
        met = value >= at_least if at_least else value <= at_most
        if not met:
            self.missed.append(name)
        target = f"at least {at_least}" if at_least else f"at most {at_most}"
        return f" ({target}: {'met' if met else 'MISSED'})"

    def chart(self):
        height = ROW * len(self._charted) + 10
        parts = [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
            f'width="{WIDTH}" font-family="sans-serif" font-size="13" fill="#222">',
            '<rect width="100%" height="100%" fill="#fff"/>',
        ]
        for index, (title, ours, peer, theirs, unit) in enumerate(self._charted):
            top = index * ROW + 20
            parts.append(f'<text x="10" y="{top}" font-weight="bold">{escape(title)}</text>')
            bars = [("Tierguard", ours, "#1f6feb"), (peer, theirs, "#9aa4b2")]
            for line, (label, value, colour) in enumerate(bars):
                y = top + 6 + line * (BAR + 3)
                length = round(max(value, 0) / max(ours, theirs) * (WIDTH - LEFT - 90))
                parts += [
                    f'<text x="10" y="{y + 13}">{label}</text>',
                    f'<rect x="{LEFT}" y="{y}" width="{length}" height="{BAR}" fill="{colour}"/>',
                    f'<text x="{LEFT + length + 6}" y="{y + 13}">{shown(value, unit)}</text>',
                ]
        return "\n".join([*parts, "</svg>\n"])
