"""Makes and checks wheels with Python's own zipfile, csv and hashlib.

usage: wheels.py make WHEEL FOLDER | members WHEEL | verify WHEEL | verify SITE-PACKAGES
"""

import base64
import csv
import hashlib
import io
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

INFO = "demo-1.0.dist-info"
RECORD = f"{INFO}/RECORD"


def row(name: str, data: bytes) -> list[str]:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return [name, f"sha256={digest}", str(len(data))]


def make(wheel: str, folder: Path) -> None:
    # Not in the order of their names, so that sorting them would show.
    paths = sorted((path for path in folder.rglob("*") if path.is_file()), reverse=True)
    files = [(str(path.relative_to(folder)), path.read_bytes(), path.stat().st_mode) for path in paths]
    files += [
        (f"{INFO}/METADATA", b"Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n", 0o100644),
        (f"{INFO}/WHEEL", b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-linux_x86_64\n", 0o100644),
    ]
    record = io.StringIO()
    csv.writer(record).writerows([*(row(name, data) for name, data, _ in files), [RECORD, "", ""]])
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data, mode in [(RECORD, record.getvalue().encode(), 0o100664), *files]:
            member = zipfile.ZipInfo(name, (2020, 2, 3, 4, 5, 6))
            member.external_attr = mode << 16
            archive.writestr(member, data, zipfile.ZIP_STORED if "stored" in name else zipfile.ZIP_DEFLATED)


def verify(read: Callable[[str], bytes]) -> None:
    """Prints the files whose rows are right, and fails on any other."""
    for listed in csv.reader(io.StringIO(read(RECORD).decode())):
        if listed[1] and listed != row(listed[0], read(listed[0])):
            raise SystemExit(f"wrong row: {listed}")
        print(listed[0])


def main() -> None:
    action, path = sys.argv[1:3]
    if action == "make":
        make(path, Path(sys.argv[3]))
    elif action == "members":
        for member in zipfile.ZipFile(path).infolist():
            print(member.filename, oct(member.external_attr >> 16), member.date_time, member.compress_type)
    elif Path(path).is_dir():
        verify(lambda name: (Path(path) / name).read_bytes())
    else:
        verify(zipfile.ZipFile(path).read)


if __name__ == "__main__":
    main()
