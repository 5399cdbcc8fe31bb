"""Small files under the run-time folder."""

import os


def write_whole(path: str, text: str) -> None:
    """Readers see the old file or the new one, never a part."""
    folder, name = os.path.split(path)
    for level in (os.path.dirname(folder), folder):
        if not os.path.isdir(level):
            os.makedirs(level, exist_ok=True)
            os.chmod(level, 0o755)
    with open(draft := f"{folder}/.{name}.new", "w", encoding="utf-8") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(text)
    os.replace(draft, path)
