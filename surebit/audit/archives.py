"""NumPy archives that surebit writes."""

import io
import zipfile
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from ..output_folder import BANNER


def npz_bytes(arrays: Mapping[str, NDArray]) -> bytes:
    """The same arrays always give the same bytes, which start with the banner."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            # A zip reader skips an extra field that it does not know, so the banner needs no member of its own.
            member.extra, member.compress_type = (
                b"sb" + len(BANNER).to_bytes(2, "little") + BANNER.encode(),
                zipfile.ZIP_DEFLATED,
            )
            with archive.open(member, "w") as stream:
                np.save(stream, values, allow_pickle=False)
    return file.getvalue()
