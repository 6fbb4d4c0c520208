"""Packs the Python module and its stub as a wheel. The same files give the same bytes."""

from __future__ import annotations

import base64
import hashlib
import io
import re
import sys
import sysconfig
import zipfile
import zlib
from collections.abc import Mapping

from jitfront.export.aot import BuildError

_GENERATOR = "Generator: jitfront aot\n"
_NUMBER = "(0|[1-9][0-9]*)"
_VERSION = re.compile(rf"{_NUMBER}(\.{_NUMBER})*((a|b|rc){_NUMBER})?(\.post{_NUMBER})?(\.dev{_NUMBER})?")


class Wheel:
    """It suits this minor version of Python, on this kind of machine."""

    def __init__(self, name: str, version: object) -> None:
        if name.startswith("_") or name.endswith("_"):
            raise BuildError(f"{name!r} cannot name a wheel, since it starts or ends with an underscore")
        if not isinstance(version, str) or not _VERSION.fullmatch(version):
            raise BuildError(f"a wheel needs a __version__ such as '1.2' or '2.0rc1', not {version!r:.80}")
        self.name, self.version = name, version
        python = "cp{}{}".format(*sys.version_info)
        self.tag = f"{python}-{python}{sys.abiflags}-{re.sub(r'[-.]', '_', sysconfig.get_platform())}"
        self.stem = f"{re.sub('_+', '_', name).lower()}-{version}"
        self.file_name = f"{self.stem}-{self.tag}.whl"

    def content(self, module_name: str, module: bytes, stub: bytes) -> bytes:
        metadata = (
            f"Metadata-Version: 2.1\nName: {self.name}\nVersion: {self.version}\n"
            f"Requires-Python: =={sysconfig.get_python_version()}.*\nRequires-Dist: numpy>=2,<3\n"
        )
        about = f"Wheel-Version: 1.0\n{_GENERATOR}Root-Is-Purelib: false\nTag: {self.tag}\n"
        files = {
            module_name: module,
            f"{self.name}.pyi": stub,
            f"{self.name}-stubs/__init__.pyi": stub,  # mypy reads no installed stub that is not in a package
            f"{self.stem}.dist-info/METADATA": metadata.encode(),
            f"{self.stem}.dist-info/WHEEL": about.encode(),
        }
        return _packed(files, f"{self.stem}.dist-info/RECORD")


def _packed(files: Mapping[str, bytes], record: str) -> bytes:
    digests = (base64.urlsafe_b64encode(hashlib.sha256(x).digest()).rstrip(b"=").decode() for x in files.values())
    rows = [f"{name},sha256={digest},{len(files[name])}\n" for name, digest in zip(files, digests)]
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in {**files, record: "".join([*rows, f"{record},,\n"]).encode()}.items():
            entry = zipfile.ZipInfo(name)  # which is dated 1980
            entry.external_attr = (0o100755 if name.endswith(".so") else 0o100644) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def is_as_built(content: bytes) -> bool:
    """Whether a build wrote this wheel, and nobody has packed it again."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            *names, record = archive.namelist()
            files = {name: archive.read(name) for name in names}
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
        return False
    about = files.get(record.replace("/RECORD", "/WHEEL"), b"")
    return _GENERATOR.encode() in about and content == _packed(files, record)
