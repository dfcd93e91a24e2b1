"""Compressed models of transformers: saving, loading, and the example. Nothing is downloaded."""

import copy
import json
import math
import shutil
import subprocess
import sys

import pytest
import torch

from structjit.nn import SparseLinear, compress
from support import ROOT, assert_accurate

transformers = pytest.importorskip("transformers")
import tokenizers  # noqa: E402
from transformers import AutoModel, AutoModelForCausalLM  # noqa: E402

import compress_gpt2  # noqa: E402
from structjit.transformers import describe, from_pretrained  # noqa: E402

KINDS = {"sparse": {"tile": 16}, "monarch": {"nblocks": 2}, "butterfly": {"steps": 2, "nblocks": 2}}
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 50}
FAMILIES = {
    "gpt2": (AutoModelForCausalLM, {}),
    "llama": (AutoModelForCausalLM, {"intermediate_size": 48}),
    "bert": (transformers.AutoModelForMaskedLM, {"intermediate_size": 48}),
}
LAYER = "transformer.h.0.mlp.c_fc"


def tiny(family="gpt2"):
    auto_class, sizes = FAMILIES[family]
    return auto_class.from_config(
        transformers.AutoConfig.for_model(family, **SIZES, **sizes)
    ).eval()


def force(model, kind="sparse", **options):
    return compress(model, kind, force=True, progress=False, **KINDS[kind], **options)


def assert_same(loaded, model):
    assert [type(m) for m in loaded.modules()] == [type(m) for m in model.modules()]
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    tokens = torch.randint(50, (2, 9), device=model.device)
    assert loaded(tokens)[0].equal(model(tokens)[0])


@pytest.mark.parametrize("family", ["llama", "bert"])
@pytest.mark.parametrize("auto_class", [AutoModel, transformers.AutoModelForTokenClassification])
def test_another_class_leaves_out_a_compressed_head(family, auto_class, tmp_path):
    model, tokens = tiny(family), torch.randint(50, (2, 9))
    replaced = [row.name for row in force(model) if row.reason is None]
    assert not all(name.startswith(model.base_model_prefix) for name in replaced)
    model.save_pretrained(tmp_path / "whole")
    other = from_pretrained(auto_class, tmp_path / "whole")
    assert other.base_model(tokens)[0].equal(model.base_model(tokens)[0])
    other.save_pretrained(tmp_path / "other")
    assert_same(from_pretrained(auto_class, tmp_path / "other"), other)


def test_a_base_model_loads_under_a_new_head_with_no_unexpected_key(tmp_path, monkeypatch):
    base = AutoModel.from_config(tiny("llama").config).eval()
    force(base)
    base.save_pretrained(tmp_path)
    outcomes = []
    monkeypatch.setattr(
        "structjit.transformers._check_weights", lambda _, outcome, *rest: outcomes.append(outcome)
    )
    assert_same(from_pretrained(AutoModelForCausalLM, tmp_path).model, base)
    assert not outcomes[0]["unexpected_keys"]


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_padding_changes_no_fit(family):
    padded = tiny(family)
    plain, tokens = copy.deepcopy(padded), torch.randint(50, (3, 40))
    lengths = torch.tensor([40, 7, 19])
    mask = (torch.arange(40) < lengths[:, None]).long()
    table = force(padded, samples=[{"input_ids": tokens, "attention_mask": mask}])
    expected = force(plain, samples=[row[None, :n] for row, n in zip(tokens, lengths, strict=True)])
    assert [row.note for row in table] == [row.note for row in expected]
    assert_accurate(padded(tokens)[0], plain(tokens)[0].double())


def test_a_tokenizers_lists_are_named():
    with pytest.raises(ValueError, match=r'model\(input_ids=list\).*return_tensors="pt"'):
        force(tiny(), samples=[{"input_ids": [1, 2]}])


def test_conv1d_is_replaced_and_the_tied_head_is_not(device):
    model, tokens = tiny().to(device), torch.randint(50, (4, 30), device=device)
    expected = model.double()(tokens).logits
    batch = transformers.BatchEncoding({"input_ids": tokens})
    table = force(model.float(), density=1, samples=[batch])
    assert [row.reason for row in table] == [None] * 4 + ["it is tied to another module"]
    assert model.lm_head.weight is model.transformer.wte.weight
    assert_accurate(model(tokens).logits, expected)


@pytest.mark.parametrize(
    ("family", "dtype", "kind"),
    [
        *(("gpt2", "float32", kind) for kind in KINDS),
        ("llama", "bfloat16", "sparse"),
        ("bert", "float32", "monarch"),
    ],
)
def test_the_round_trip_is_exact(device, family, dtype, kind, tmp_path):
    model = tiny(family).to(device, getattr(torch, dtype))
    if family == "llama":
        # Its rotary frequencies are not saved, and always load as float32.
        model.model.rotary_emb = tiny(family).model.rotary_emb.to(device)
    assert sum(row.reason is None for row in force(model, kind)) >= 4
    for folder, shard in ((tmp_path / "whole", "1GB"), (tmp_path / "again", "10KB")):
        model.save_pretrained(folder, max_shard_size=shard)
        assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors"}
        loaded = from_pretrained(FAMILIES[family][0], folder).to(device)
        assert_same(loaded, model)
        model = loaded
    is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert is_tied == (family != "llama")
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_several_calls_on_the_model_and_its_parts(cpu, tmp_path):
    model = tiny("llama")
    force(model, "monarch", targets="lm_head")
    force(model.model, "butterfly", targets="q_proj")
    model.save_pretrained(tmp_path)
    assert_same(from_pretrained(type(model), tmp_path), model)

    force(model.model.layers[0].mlp)
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"down_proj\.values belongs to a layer that is not desc"):
        from_pretrained(type(model), tmp_path)
    describe(model)
    model.save_pretrained(tmp_path)
    assert_same(from_pretrained(type(model), tmp_path), model)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, folder = tiny(), tmp_path_factory.mktemp("saved")
    force(torch.nn.Sequential(model), targets="c_fc")
    model.save_pretrained(folder)
    return model, folder


def test_other_heads_and_options(cpu, saved):
    model, folder = saved
    assert_same(from_pretrained(AutoModel, folder), model.transformer)
    auto_class = transformers.AutoModelForSequenceClassification
    classifier = from_pretrained(auto_class, folder, num_labels=3, dtype=torch.float16)
    layer, expected = (m.get_submodule(LAYER) for m in (classifier, model))
    assert layer.values.equal(expected.values.half())
    assert layer.block_columns.equal(expected.block_columns)
    assert classifier.score.out_features == 3
    with pytest.raises(TypeError, match="does not take use_safetensors"):
        from_pretrained(AutoModel, folder, use_safetensors=False)
    with pytest.raises(TypeError, match="must be a model class"):
        from_pretrained(folder, AutoModel)


def described(entry, name=LAYER):
    return {"version": 1, "layers": {name: entry}}


SPARSE = {"kind": "sparse", "density": 0.5, "tile": 16}


def test_the_description_is_that_of_the_first_version(saved):
    assert json.loads((saved[1] / "config.json").read_text())["structjit"] == described(SPARSE)


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ("sparse", "an object with a version"),
        (None, "an object with a version"),
        ({"version": 2, "other": 0}, "its version is 2"),
        ({"version": 1, "layers": []}, 'an object "layers"'),
        ({"version": 1, "layers": {}}, "c_fc.values belongs to a layer that is not described"),
        (described(SPARSE, "model.layers.0.mlp.up_proj"), "no linear layer 'model.layers"),
        (described(SPARSE, "transformer.wte"), "no linear layer 'transformer.wte'"),
        (described(SPARSE, "lm_head"), "lm_head is tied"),
        (described(SPARSE, "transformer.h.0.mlp.c_proj"), "do not fit its config"),
        (described(3), "must be an object"),
        (described(SPARSE | {"kind": ["sparse"]}), "c_fc, kind is"),
        (described(SPARSE | {"tile": "16"}), "c_fc, tile is '16'"),
        (described(SPARSE | {"seed": 1}), "not seed"),
        (described(SPARSE | {"density": 1}), "has another shape"),
        (described({"kind": "sparse", "tile": 16}), "lacks density"),
        (described({"kind": "butterfly", "nblocks": 10**9}), "nblocks is 1000000000"),
        (described({"kind": "monarch", "nblocks": 2}), "do not fit its config"),
    ],
)
def test_a_damaged_or_foreign_description(saved, description, message, tmp_path):
    shutil.copytree(saved[1], tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"structjit": description}))
    with pytest.raises(ValueError, match=message):
        from_pretrained(AutoModelForCausalLM, tmp_path)


def test_a_dense_model_loads_but_a_pickle_does_not(tmp_path):
    model = tiny()
    model.save_pretrained(tmp_path)
    assert_same(from_pretrained(AutoModelForCausalLM, tmp_path), model)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    with pytest.raises(OSError, match="safetensors"):
        from_pretrained(AutoModelForCausalLM, tmp_path)


def test_only_the_loader_imports_transformers():
    code = "import sys, structjit.nn; sys.exit('transformers' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT / "python").returncode == 0


def test_the_example(cpu, tmp_path, capsys):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(50)}, "0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    (dense := tiny()).save_pretrained(tmp_path)
    tokens, text = torch.arange(1280) % 7, tmp_path / "text.txt"
    text.write_text(" ".join(map(str, tokens.tolist())))
    command = [str(text), "--model", str(tmp_path), "--force", "--steps", "3"]
    compress_gpt2.main([*command, "--save", str(tmp_path / "out")])

    before, tuned, _, after = (line.split() for line in capsys.readouterr().out.splitlines()[-4:])
    small, held_out = from_pretrained(AutoModelForCausalLM, tmp_path / "out"), tokens[None, -128:]
    assert isinstance(small.get_submodule(LAYER), SparseLinear)
    for row, model in ((before, dense), (after, small)):
        perplexity = math.exp(model(held_out, labels=held_out).loss.item())
        assert float(row[-3]) == pytest.approx(perplexity, abs=0.06)
    assert float(tuned[-3]) < float(before[-3])

    text.write_text("1 2 3")
    with pytest.raises(SystemExit):
        compress_gpt2.main(command)
    assert "has 3 tokens" in capsys.readouterr().err


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_stock_loader_makes_up_no_dense_layers(cpu, family, kind, tmp_path):
    model = tiny(family)
    force(model, kind)
    for folder in (tmp_path / "compressed", tmp_path / "loaded"):
        model.save_pretrained(folder)
        with pytest.raises(RuntimeError, match="mismatched"):
            AutoModelForCausalLM.from_pretrained(folder)
        state, model = model.state_dict(), from_pretrained(AutoModelForCausalLM, folder)
        model.load_state_dict(state)
