"""Finds certificates, and the files that they speak of, in a folder or an archive."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from ..errors import SurebitError
from ..formats.amalgam import parts
from ..formats.archive import unpack
from ..proof.certificate import SUFFIX

Reader = Callable[[PurePosixPath], bytes | None]


@dataclass(frozen=True)
class Certified:
    place: PurePosixPath
    certificate: bytes
    read: Reader

    def beside(self, name: str) -> bytes | None:
        """In Model Library Format the files are joined into one, in a folder of its own."""
        model = self.place.name.removesuffix(SUFFIX)
        if joined := self.read(self.place.parent.parent / "codegen" / "host" / "src" / f"{model}_lib0.c"):
            text = parts(joined.decode(errors="replace")).get(name)
            return None if text is None else text.encode()
        return self.read(self.place.with_name(name))


def certified_files(path: Path) -> dict[str, Certified]:
    read: Reader = partial(_read_under, path)
    if path.is_file():
        members = {PurePosixPath(name): data for name, data in unpack(path).items()}
        read, places = members.get, [place for place in members if place.name.endswith(SUFFIX)]
    else:
        places = [PurePosixPath(found.relative_to(path).as_posix()) for found in path.rglob(f"*{SUFFIX}")]
    if not places:
        raise SurebitError(f"{path} holds no NAME{SUFFIX}; name a folder that `surebit compile` wrote")
    return {str(path / place): Certified(place, read(place) or b"", read) for place in sorted(places)}


def _read_under(folder: Path, place: PurePosixPath) -> bytes | None:
    try:
        return (folder / place).read_bytes() if (folder / place).is_file() else None
    except OSError as error:
        raise SurebitError(f"cannot read {folder / place}: {error.strerror}") from error
