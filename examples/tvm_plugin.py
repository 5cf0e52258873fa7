"""surebit as a plugin in an ordinary TVM script. Usage: python examples/tvm_plugin.py [FOLDER]

TVM's own frontend imports a model as dequantize, float, quantize chains. surebit's passes make C of those.
"""

import sys
from pathlib import Path

import numpy as np
import tflite
import tvm
from tvm import relax
from tvm.relax.frontend.tflite import from_tflite

import surebit.passes  # Registers the pipeline "surebit" with Relax.

model = tflite.Model.GetRootAs(Path(__file__).with_name("stripes.tflite").read_bytes())
module = from_tflite(model)

# The lifted module is still an ordinary one: it prints, takes other passes, and runs in TVM's virtual machine.
lifted = tvm.transform.Sequential([relax.transform.DeadCodeElimination(), surebit.LiftQuantized()])(module)
image = np.random.default_rng(0).integers(-128, 128, [int(size) for size in module["main"].params[0].ty.shape], np.int8)
for name, each in (("float chains", module), ("integer operators", lifted)):
    result = relax.VirtualMachine(tvm.compile(each, "llvm"), tvm.cpu())["main"](tvm.runtime.tensor(image))
    print(f"{name:18}", (result[0] if each is lifted else result).numpy())

# `surebit.compile(module, "cortex-m4")` does all of this in one call, and adds the certificate.
c = surebit.emit_c(relax.get_pipeline("surebit", target="cortex-m4")(lifted), "stripes")
folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build")
folder.mkdir(parents=True, exist_ok=True)
for name, text in c.files.items():
    (folder / name).write_text(text)
print(f"Wrote {', '.join(c.files)} to {folder}; the arena is {c.arena_bytes:,} bytes")
