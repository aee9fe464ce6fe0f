"""Files that ship in the wheel: links to the top level's manifests and examples."""

from pathlib import Path

MANIFESTS = Path(__file__).with_name("manifests")
EXAMPLES = Path(__file__).with_name("examples")
