"""An arena that the caller owns, linker sections, and the header in C++."""

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from firmware_support import build_and_run, c_bytes, run, tflite_micro_outputs
from support import SANITIZERS, WARNINGS, cli, noise, one_dense

import surebit


def sections_of(path):
    with path.open("rb") as file:
        return {section.name: section.data_size for section in ELFFile(file).iter_sections() if section.data_size}


@pytest.mark.parametrize("target", ["generic", "cortex-m4"])
def test_a_run_may_interrupt_a_run_and_models_may_share_a_dirty_arena(example, path, tmp_path, tool, target):
    surebit.compile(example, target, name="net").write(tmp_path)
    surebit.compile(one_dense(path, [1, 2, 3], zero_point=0, ratio=0.5), target, name="sum").write(tmp_path)
    images = [noise([np.empty((1, 24, 24, 1), np.int8)], seed)[0] // (1 + 9 * seed) for seed in (0, 1)]
    (tmp_path / "main.c").write_text(f"""
        #include <stdio.h>
        #include <string.h>
        #include "net.h"
        #include "sum.h"
        static const uint8_t images[2][NET_INPUT0_SIZE] = {{{c_bytes(images[0])}, {c_bytes(images[1])}}};
        static union {{ net_arena_t net; sum_arena_t sum; }} shared;

        static void classify(net_arena_t *arena, int which) {{
            memset(arena, 0x5a, sizeof *arena);
            memcpy(net_input_in(arena, 0), images[which], NET_INPUT0_SIZE);
            net_run_in(arena);
            for (int i = 0; i < NET_OUTPUT0_SIZE; i++) printf("%02x", ((uint8_t *)net_output_in(arena, 0))[i]);
            putchar(' ');
        }}

        void interrupt(int layer, const void *codes, size_t size) {{
            static int done;
            net_arena_t on_the_stack;
            if (layer == 3 && codes && size && !done++) classify(&on_the_stack, 1);
        }}

        int main(void) {{
            classify(&shared.net, 0);
            memset(sum_input_in(&shared.sum, 0), 4, SUM_INPUT0_SIZE);
            sum_run_in(&shared.sum);
            return printf("%d", *(int8_t *)sum_output_in(&shared.sum, 0)) < 0;
        }}
    """)
    flags = ["-DSUREBIT_TRACE=interrupt", "-DNET_NO_STATIC_ARENA", *SANITIZERS]
    outer, inner = (tflite_micro_outputs(example, [image])[0].tobytes().hex() for image in images)
    assert outer != inner
    assert build_and_run(tmp_path, *flags, *tmp_path.glob("*.c"), cc=[tool("gcc")]) == f"{inner} {outer} 12"


@pytest.mark.parametrize("target", ["generic", "cortex-m4"])
def test_sections_hold_all_of_the_weights_and_all_of_the_ram(example, tmp_path, tool, target):
    flags = ["--target", target, "--weights-section", ".qspi", "--arena-section", ".bss.dtcm"]
    cli("compile", example, *flags, "--name", "net", "-o", tmp_path)
    command, model = [tool("arm-none-eabi-gcc"), "-mcpu=cortex-m4", *WARNINGS, "-c"], surebit.compile(example, target)
    run(*command, "net.c", cwd=tmp_path)
    run(*command, "-DNET_NO_STATIC_ARENA", "net.c", "-o", "bare.o", cwd=tmp_path)
    placed, bare = sections_of(tmp_path / "net.o"), sections_of(tmp_path / "bare.o")
    assert placed[".qspi"] >= model.constant_bytes and placed[".bss.dtcm"] == model.arena_bytes
    assert not {".rodata", ".data", ".bss"} & set(placed) and not {".data", ".bss", ".bss.dtcm"} & set(bare)


@pytest.mark.parametrize("standard", ["c++11", "c++20"])
def test_the_header_from_cplusplus(path, tmp_path, tool, standard):
    surebit.compile(one_dense(path, [1, 2, 3], zero_point=0, ratio=0.5), name="net").write(tmp_path)
    (tmp_path / "main.cc").write_text("""
        #include <algorithm>
        #include <cstdio>
        #include "net.h"
        constexpr int shape[NET_INPUT0_RANK] = NET_INPUT0_SHAPE;
        static_assert(shape[1] == 3 && sizeof(net_arena_t) == NET_ARENA_SIZE && NET_OUTPUT0_SCALE > 0, "");
        int main() {
            net_arena_t arena{};
            std::fill_n(static_cast<NET_INPUT0_TYPE *>(net_input_in(&arena, 0)), shape[1], 4);
            net_run_in(&arena);
            net_run();
            std::printf("%d", *static_cast<NET_OUTPUT0_TYPE *>(net_output_in(&arena, 0)));
        }
    """)
    run(tool("gcc"), "-c", "net.c", cwd=tmp_path)
    flags = [f"-std={standard}", "-pedantic-errors", "-Wold-style-cast"]
    assert build_and_run(tmp_path, *flags, tmp_path / "main.cc", tmp_path / "net.o", cc=[tool("g++")]) == "12"
