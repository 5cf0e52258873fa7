"""Our Project API templates: a board's description, start-up code, and the server that builds and runs them."""

import shlex
import shutil
import sys
from os import PathLike
from pathlib import Path

from ..errors import SurebitError
from ..formats import archive
from ..output_folder import write_files
from ..project import protocol
from ..project.protocol import LAUNCH_SCRIPT, SERVER_SCRIPT, ProjectOption, ServerInfo
from ..project.server import Link, Settings, serve
from ..templating import templates_of
from . import image, probe
from .description import Board, load_board
from .qemu import QemuLink, find_qemu

PLATFORM = "surebit"
TEMPLATES = templates_of("surebit.boards")
_SUPPORT = Path(__file__).with_name("support")
_ARCHIVE, _DESCRIPTION, _FLASHED = "model.tar", "board/board.toml", "qemu-flash.elf"
_BUILD_OPTIONS = [
    ProjectOption("cc", help="Your own GCC, in place of the bundled clang.", optional=["build"]),
    ProjectOption("cflags", help="More flags for the C compiler, after -O2.", optional=["build"]),
]
_PROBE_OPTIONS = [
    ProjectOption(
        "probe", help="Part of the debug probe's ID, if there are several.", optional=["flash", "open_transport"]
    ),
    ProjectOption("port", help="The serial port, if it is not the probe's own.", optional=["open_transport"]),
]


def _write_tree(folder: Path, files: dict[str, str | bytes]) -> None:
    if folder.exists():
        raise SurebitError(f"{folder} exists already; choose a new folder")
    write_files(folder, files)
    (folder / LAUNCH_SCRIPT).chmod(0o755)


def write_template(board: str | PathLike[str], folder: str | PathLike[str]) -> None:
    """A template for one board, which TVM's own Project API client can use too."""
    loaded = load_board(board)
    unused = {"cortex_m.c" if loaded.spec.is_risc_v else "risc_v.c", *(["mailbox.c"] if loaded.spec.baud else [])}
    _write_tree(
        Path(folder),
        {
            LAUNCH_SCRIPT: TEMPLATES.get_template("launch.sh.jinja").render(python=shlex.quote(sys.executable)),
            SERVER_SCRIPT: TEMPLATES.get_template("server.py.jinja").render(name=repr(loaded.name)),
            _DESCRIPTION: loaded.path.read_bytes(),
            **{f"board/{path.name}": path.read_bytes() for path in loaded.files[1:]},
            **{f"support/{path.name}": path.read_bytes() for path in _SUPPORT.iterdir() if path.name not in unused},
        },
    )


class _Folder:
    """A template, or the project that it becomes once it holds an archive."""

    def __init__(self, folder: Path, board_name: str) -> None:
        self._folder, self._board_name = folder, board_name

    @property
    def _board(self) -> Board:
        return load_board(self._folder / _DESCRIPTION, self._board_name)

    def info(self) -> ServerInfo:
        is_template = not (self._folder / _ARCHIVE).exists()
        options = _BUILD_OPTIONS + (_PROBE_OPTIONS if self._board.spec.probe_target else [])
        held = None if is_template else str(self._folder / _ARCHIVE)
        return ServerInfo(PLATFORM, is_template, held, options, protocol.VERSION)

    def generate(self, source: Path, folder: Path) -> None:
        members = archive.unpack(source)
        demo = TEMPLATES.get_template("demo.c.jinja").render(
            modules=archive.interfaces(members), prefix=archive.c_prefix, field=archive.field_name
        )
        own = [path for path in self._folder.rglob("*") if path.is_file()]
        _write_tree(
            folder,
            {
                "src/main.c": demo,
                **{path.relative_to(self._folder).as_posix(): path.read_bytes() for path in own},
                **{f"model/{name}": content for name, content in members.items()},
                _ARCHIVE: source.read_bytes(),
            },
        )

    def build(self, options: Settings) -> None:
        image.build(self._folder, self._board, options.get("cc"), shlex.split(options.get("cflags") or ""))

    def flash(self, options: Settings) -> None:
        board, built = self._board, self._folder / image.IMAGE
        if not built.exists():
            raise SurebitError("the project has no firmware yet; run `surebit project build` first")
        if board.spec.probe_target:
            probe.flash(board, built, options.get("probe"))
        else:
            find_qemu(board)
            shutil.copyfile(built, self._folder / _FLASHED)

    def connect(self, options: Settings) -> Link:
        board, flashed = self._board, self._folder / _FLASHED
        if board.spec.probe_target:
            return probe.connect(board, options.get("probe"), options.get("port"))
        if not flashed.exists():
            raise SurebitError("the board has no firmware yet; run `surebit project flash` first")
        return QemuLink(board, flashed)


def serve_folder(folder: Path, board_name: str) -> None:
    serve(_Folder(folder, board_name))
