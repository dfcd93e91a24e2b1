"""Every code sample in the manual is run, or comes from a file that the C++ tests build and run."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from torch import randn

import structjit
from support import PAGES, ROOT, exact

#: For each language, how a comment starts and the files that its samples may come from.
BUILT = {
    "cpp": ("//", ["tests/manual/samples_test.cpp", "examples/moving_average.cpp"]),
    "c": ("//", ["examples/smooth.c"]),
    "cmake": ("#", ["tests/package/CMakeLists.txt"]),
}
#: Commands and file formats. A block with no language is a formula, a diagram or a format.
NOT_RUN = {"sh", "dockerfile", "json", ""}


@dataclass
class Script:
    """What a page's Python blocks take for granted, and the shapes of what they leave behind."""

    stand_ins: Callable[[], dict] = dict
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)


def small_gpt2():
    """A folder of the model's name comes before the hub, so nothing is downloaded."""
    transformers, tokenizers = map(pytest.importorskip, ("transformers", "tokenizers"))
    config = transformers.GPT2Config(n_embd=64, n_layer=1, n_head=2, vocab_size=256)
    transformers.GPT2LMHeadModel(config).save_pretrained("distilbert/distilgpt2")
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: index for index, letter in enumerate(letters)}
    transformers.GPT2Tokenizer(vocabulary, []).save_pretrained("distilbert/distilgpt2")
    return {}


SCRIPTS = {
    "README.md": Script(shapes={"y": (2, 100, 64)}),
    "attention.md": Script(
        lambda: {"length": 512} | {name: randn(1, 2, 512, 8).requires_grad_() for name in "qkv"},
        {"out": (1, 2, 512, 8), "k.grad": (1, 2, 512, 8)},
    ),
    "block-sparse.md": Script(shapes={"c": (40, 8)}),
    "butterfly.md": Script(shapes={"y": (2, 1, 8), "restored": (5120,)}),
    "compress.md": Script(small_gpt2, {"batches[0]": (4, 128)}),
    "extending.md": Script(
        shapes={"table.grad": (4, 129), "running": (8, 1000), "y": (2048, 1000)}
    ),
    "fft.md": Script(
        shapes={"y": (2, 3, 8), "power": (2, 513), "spectra": (2, 201, 13), "restored": (2, 2048)}
    ),
    "ldr.md": Script(shapes={"y": (64, 1024), "w": (64, 4, 1024)}),
    "learned-fft.md": Script(shapes={"y": (2, 1024), "power": (513,)}),
    "causal-conv.md": Script(shapes={"y": (2, 100, 64), "state": (2, 3, 64), "y_next": (2, 64)}),
    "iir.md": Script(shapes={"y": (16, 4000), "rest": (16, 3000), "state": (4, 16, 2)}),
    "selective-scan.md": Script(shapes={"state": (2, 64, 16), "y_next": (2, 64)}),
    "linear-attention.md": Script(
        shapes={"state": (2, 4, 64, 32), "y_next": (2, 4, 32), "h": (2, 4, 32, 64)}
    ),
    "migrating.md": Script(),
    "scan.md": Script(shapes={"y": (2, 100, 64), "state": (2, 64)}),
    "serving.md": Script(shapes={"out": (21, 8, 64)}),
    "transformers.md": Script(small_gpt2, {"tokens": (1, 11)}),
    "monarch.md": Script(shapes={"y": (3, 16), "w1": (4, 8, 8)}),
    "python.md": Script(shapes={"y": (8, 4096, 256), "decay.grad": (256,)}),
    "sequence-layers.md": Script(
        shapes={
            "y": (2, 256, 64),
            "taps": (1, 4096, 256),
            "output": (2, 256, 128),
            "h_n": (2, 2, 128),
        },
    ),
}


@dataclass
class Block:
    page: str
    line: int
    language: str
    code: str

    def __str__(self):
        return f"{self.page}:{self.line}"


def blocks_of(page):
    text = page.read_text()
    for match in re.finditer(r"^ *```(.*)\n((?:.*\n)*?) *```$", text, re.MULTILINE):
        yield Block(page.name, text.count("\n", 0, match.start(2)) + 1, *match.groups())


BLOCKS = [block for page in PAGES for block in blocks_of(page)]
PYTHON = [block for block in BLOCKS if block.language == "python"]


def test_every_block_is_of_a_kind_that_is_checked():
    assert [str(b) for b in BLOCKS if b.language not in {"python", *BUILT, *NOT_RUN}] == []
    assert {block.page for block in PYTHON} == SCRIPTS.keys()


def comes_from(code, source, comment):
    """Whether its lines are all there, in order. Comments and spacing do not count."""

    def bare(text):
        return "".join(re.sub(f"{comment}.*", "", text).split())

    rest = bare(source)
    for line in filter(None, map(bare, code.splitlines())):
        _, found, rest = rest.partition(line)
        if not found:
            return False
    return True


def test_a_changed_or_reordered_sample_is_noticed():
    source = "f(a,\n  b);  // g(c);\nh();\n"
    assert comes_from("f(a, b);  // why\n\nh();\n", source, "//")
    assert not any(comes_from(code, source, "//") for code in ("f(a, c);", "g(c);", "h();\nf(a,"))


@pytest.mark.parametrize("block", [b for b in BLOCKS if b.language in BUILT], ids=str)
def test_a_sample_comes_from_a_file_that_is_built(block):
    comment, files = BUILT[block.language]
    assert any(comes_from(block.code, (ROOT / name).read_text(), comment) for name in files), files


def check_page(page, device):
    """Runs its blocks in order, with the GPU that they name changed to `device`."""
    with torch.device(device):
        names = {"structjit": structjit} | SCRIPTS[page].stand_ins()
    for block in (block for block in PYTHON if block.page == page):
        code = "\n" * (block.line - 1) + re.sub(r"\bcuda\b", device, block.code)
        exec(compile(code, page, "exec"), names)
        arrays = [value for value in names.values() if isinstance(value, torch.Tensor | np.ndarray)]
        assert all(exact(array).isfinite().all() for array in arrays), block
    assert {name: eval(name, names).shape for name in SCRIPTS[page].shapes} == SCRIPTS[page].shapes


@pytest.mark.parametrize("page", SCRIPTS)
def test_the_python_samples_run_on_the_cpu(page, cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_page(page, cpu)


@pytest.mark.gpu
@pytest.mark.parametrize("page", sorted({block.page for block in PYTHON if "cuda" in block.code}))
def test_the_python_samples_that_name_a_gpu_run_on_it(page, cpu, gpu, tmp_path, monkeypatch):
    """A page's other samples run on the CPU."""
    monkeypatch.chdir(tmp_path)
    check_page(page, gpu)
