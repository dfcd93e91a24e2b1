"""structjit.transformers.apply, against the stock code."""

import copy
import functools
import pickle
import sys

import pytest
import torch

from support import exact, run_code

transformers = pytest.importorskip("transformers")
from structjit.transformers import apply  # noqa: E402

LENGTH, VOCABULARY = 21, 50
TEXT = {"vocab_size": VOCABULARY, "hidden_size": 32, "initializer_range": 0.2}
TEXT |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
HYBRID = TEXT | {"intermediate_size": 48, "num_attention_heads": 2, "num_key_value_heads": 2}
ALTERNATING = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}

#: Each model's configuration, and the operators of its scan. They share widths, and so kernels.
MODELS = {
    "Mamba": (TEXT | {"num_hidden_layers": 2}, {"selective_scan", "selective_scan_step"}),
    "Mamba2": (
        TEXT
        | {"num_hidden_layers": 2, "num_heads": 4, "head_dim": 16, "state_size": 16}
        | {"n_groups": 2, "chunk_size": 8, "time_step_limit": (0.0, 5.0)},
        {"ssd", "ssd_step"},
    ),
    "NemotronH": (
        HYBRID
        | {"layers_block_type": ["mamba", "attention"], "head_dim": 16, "n_groups": 2}
        | {"mamba_num_heads": 4, "mamba_head_dim": 16, "ssm_state_size": 16, "chunk_size": 8},
        {"ssd", "ssd_step", "attention"},
    ),
    "FalconH1": (
        HYBRID
        | {"num_hidden_layers": 1, "mamba_d_ssm": 64, "mamba_n_heads": 4, "mamba_d_state": 16}
        | {"mamba_n_groups": 2, "mamba_chunk_size": 8},
        {"ssd", "ssd_step", "attention"},
    ),
    "Qwen3Next": (
        HYBRID
        | ALTERNATING
        | {"head_dim": 16, "linear_key_head_dim": 16, "linear_value_head_dim": 16}
        | {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "mlp_only_layers": [0, 1]},
        {"linear_attention", "linear_attention_step", "attention"},
    ),
    "KimiLinear": (
        HYBRID
        | ALTERNATING
        | {"linear_head_dim": 16, "linear_num_heads": 4, "mlp_layer_types": ["dense"] * 2}
        | {"kv_lora_rank": 16, "v_head_dim": 16, "qk_nope_head_dim": 8, "qk_rope_head_dim": 8},
        {"linear_attention", "linear_attention_step", "attention"},
    ),
}


@pytest.fixture(autouse=True)
def _products_in_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def build(name, **changes):
    kind = getattr(transformers, f"{name}ForCausalLM")
    config = kind.config_class(**MODELS[name][0] | changes, attn_implementation="eager")
    return kind(config).eval()


def ours_and_stock(name, device, **changes):
    """The stock scans compute in float32, whatever the model's type."""
    stock = build(name, **changes)
    ours = copy.deepcopy(stock).to(device)
    assert all(part.reason is None for part in apply(ours))
    return ours, stock


def inputs_of(padded=False):
    tokens = torch.randint(3, VOCABULARY, (2, LENGTH))
    mask = torch.ones_like(tokens)
    mask[1, : 9 * padded] = 0
    return {"input_ids": tokens, "attention_mask": mask}


def beside(model, inputs):
    return {name: own.to(model.device) for name, own in inputs.items()}


def assert_close(found, expected):
    """Both sides take several layers in float32."""
    assert (exact(found) - exact(expected)).norm() <= 5e-5 * exact(expected).norm()


def operators_in(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        call()
    names = (event.name.partition("structjit::") for event in profile.events())
    return {name for _, found, name in names if found}


def assert_all_close(found, expected):
    for own, other in zip(found, expected, strict=True):
        assert_close(own, other)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_logits_and_gradients(device, name, padded):
    inputs = inputs_of(padded)
    rows = inputs["attention_mask"].bool()
    (ours, stock), results = ours_and_stock(name, device), []

    def train(model):
        logits = model.train()(**beside(model, inputs), use_cache=False).logits[rows]
        logits.backward(torch.arange(logits.numel()).cos().view(logits.shape).to(logits))
        results.append([logits, *(own.grad for own in model.parameters() if own.grad is not None)])

    forward = {"causal_conv1d", *(own for own in MODELS[name][1] if not own.endswith("_step"))}
    assert operators_in(lambda: train(ours)) >= {f"{own}_backward" for own in forward}
    train(stock)
    assert_all_close(*results)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_cached_generation(device, name, padded):
    (ours, stock), inputs, results = ours_and_stock(name, device), inputs_of(padded), []

    def generate(model):
        options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
        results.append(model.generate(**beside(model, inputs), do_sample=False, **options))

    used = operators_in(lambda: generate(ours))
    assert used >= {"causal_conv1d", "causal_conv1d_step", *MODELS[name][1]}
    assert not operators_in(lambda: generate(stock))
    assert results[0].sequences.cpu().equal(results[1].sequences)
    assert_all_close(results[0].logits, results[1].logits)


@pytest.mark.parametrize("name", ["Mamba", "Mamba2", "Qwen3Next"])
def test_a_cached_step_has_the_gradients_of_the_last_token(cpu, name):
    ours, stock = ours_and_stock(name, cpu)
    tokens = inputs_of()["input_ids"]
    results = []
    for model in ours, stock:
        x = model.get_input_embeddings()(tokens).detach()
        last = x[:, -1:].clone().requires_grad_()
        if model is ours:
            with torch.no_grad():
                first = model(inputs_embeds=x[:, :-1], use_cache=True)
            cache = {key: own for key, own in first.items() if key != "logits"}
            logits = model(inputs_embeds=last, use_cache=True, **cache).logits
        else:
            logits = model(inputs_embeds=torch.cat([x[:, :-1], last], 1), use_cache=False).logits
        results.append([logits[:, -1], *torch.autograd.grad(logits[:, -1].sin().sum(), last)])
    assert_all_close(*results)


@pytest.mark.parametrize("name", MODELS)
def test_a_prompt_in_parts(cpu, name):
    ours, stock = ours_and_stock(name, cpu)
    tokens, cache, parts = inputs_of()["input_ids"], {}, []
    with torch.no_grad():
        for part in tokens.split([2, 18, 1], 1):
            cache = dict(ours(part, use_cache=True, **cache))
            parts.append(cache.pop("logits"))
    assert_close(torch.cat(parts, 1), stock(tokens).logits)


@pytest.mark.parametrize("name", ["Mamba", "Mamba2", "Qwen3Next"])
def test_drafted_tokens_are_rolled_back(cpu, name):
    ours, stock = ours_and_stock(name, cpu, tie_word_embeddings=False)
    tokens = torch.arange(3, VOCABULARY).repeat(2)[None]
    options = {"max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
    found = ours.generate(tokens, do_sample=False, prompt_lookup_num_tokens=3, **options)
    assert_all_close(found.logits, stock.generate(tokens, do_sample=False, **options).logits)


@pytest.mark.parametrize("marks", ["seq_idx", "cu_seq_lens"])
@pytest.mark.parametrize("name", ["FalconH1", "Qwen3Next", "KimiLinear"])
def test_packed_sequences_stay_apart(cpu, name, marks):
    ours, stock = ours_and_stock(name, cpu)
    parts = inputs_of()["input_ids"][:1].split([2, 12, 7], 1)
    given = {"position_ids": torch.cat([torch.arange(part.shape[1]) for part in parts])[None]}
    if marks == "seq_idx":
        given |= {"seq_idx": (given["position_ids"] == 0).cumsum(1), "use_cache": False}
    else:
        given |= dict.fromkeys(("cu_seq_lens_q", "cu_seq_lens_k"), torch.tensor([0, 2, 14, 21]))
    expected = torch.cat([stock(part).logits for part in parts], 1)
    assert_close(ours(torch.cat(parts, 1), **given).logits, expected)


@pytest.mark.parametrize("marks", ["seq_idx", "cu_seq_lens_q"])
@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("Mamba", {}, "does not tell the Mamba scan of .*0.mixer where they start"),
        ("Mamba", {"conv_kernel": 9}, "the convolution of .* was left"),
        ("Mamba2", {"state_size": 24}, "the Mamba-2 scan of .* was left"),
        ("Qwen3Next", {"linear_conv_kernel_dim": 9}, "the convolution of .* was left"),
    ],
)
def test_packed_sequences_that_would_mix_are_refused(cpu, name, changes, reason, marks):
    model, tokens = build(name, **changes), torch.tensor([[3, 4, 5, 6]])
    expected, layer = model(tokens).logits, apply(model)[0].layer
    given = {marks: torch.tensor([[0, 1, 1, 1]] if marks == "seq_idx" else [0, 1, 4])}
    for own in model, pickle.loads(pickle.dumps(model)):
        for call, x in (
            (own, tokens),
            (own.base_model, tokens),
            (own.get_submodule(layer), torch.ones(1, 4, 32)),
        ):
            with pytest.raises(NotImplementedError, match=f"{marks} marks packed .*{reason}"):
                call(x, **given)
        assert_close(own(tokens, **{marks: None}).logits, expected)


def test_inklings_convolutions_cannot_be_packed(cpu):
    config = transformers.InklingTextConfig(
        **HYBRID, num_hidden_layers=1, mlp_layer_types=["dense"], swa_num_attention_heads=16
    )
    model = transformers.InklingForCausalLM(config)
    apply(model)
    with pytest.raises(NotImplementedError, match="does not tell the convolution of"):
        model(torch.tensor([[3, 4, 5]]), seq_idx=torch.tensor([[0, 1, 1]]))


def test_another_activation(cpu):
    models, tokens = ours_and_stock("Mamba2", cpu, hidden_act="gelu"), inputs_of()["input_ids"]
    options = {"max_new_tokens": 2, "output_logits": True, "return_dict_in_generate": True}
    assert_all_close(*(own.generate(tokens, do_sample=False, **options).logits for own in models))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", ["Mamba2", "Qwen3Next"])
def test_in_bfloat16_it_is_as_near_as_the_stock_code(device, name, autocast):
    ours, stock = ours_and_stock(name, device)
    inputs = inputs_of()
    expected, errors = exact(stock(**inputs).logits), []
    for model in ours, stock:
        with torch.autocast(model.device.type, torch.bfloat16, autocast):
            model = model if autocast else model.bfloat16()
            errors.append((exact(model(**beside(model, inputs)).logits) - expected).norm())
            assert model.generate(**beside(model, inputs), max_new_tokens=2).shape[1] == LENGTH + 2
    assert errors[0] <= 2 * errors[1]


def test_it_changes_that_model_only(cpu):
    ours = build("Qwen3Next")
    other, tokens = type(ours)(ours.config), inputs_of()["input_ids"]
    module = sys.modules[type(ours).__module__]
    before, keys = dict(vars(module)), list(ours.state_dict())
    report = apply(ours)
    assert [(part.layer, part.kind) for part in report] == [
        ("model.layers.0.linear_attn", "convolution"),
        ("model.layers.0.linear_attn", "gated delta rule"),
        ("model.layers.1.self_attn", "attention"),
    ]
    assert apply(ours) == report
    assert (vars(module), list(ours.state_dict())) == (before, keys)
    assert ours.model.layers[1].self_attn.config is ours.config
    assert not operators_in(lambda: other(tokens))


def test_copies_and_pickles_stay_on_structjit(cpu, tmp_path):
    ours, tokens = ours_and_stock("Qwen3Next", cpu)[0], inputs_of()["input_ids"]
    expected = ours(tokens).logits
    for model in copy.deepcopy(ours), pickle.loads(pickle.dumps(ours)):
        assert "linear_attention" in operators_in(functools.partial(model, tokens))
        ours.model.layers[0].linear_attn.dt_bias.data += 1
        assert model(tokens).logits.equal(expected)
    torch.save((model, tokens, expected), tmp_path / "model.pt")
    run_code(f"""
        import torch, structjit.transformers
        model, tokens, expected = torch.load({str(tmp_path / "model.pt")!r}, weights_only=False)
        assert model(tokens).logits.equal(expected)
    """)


@pytest.mark.parametrize(
    ("name", "operators"),
    [
        ("Qwen3Next", {"linear_attention", "attention_with_functions"}),
        ("Mamba", {"selective_scan"}),
    ],
)
def test_it_compiles_whole(cpu, name, operators):
    ours, stock = ours_and_stock(name, cpu)
    tokens, logits = inputs_of()["input_ids"], []
    compiled = torch.compile(ours, fullgraph=True, backend="eager")
    compiled(tokens, use_cache=False)
    used = operators_in(lambda: logits.append(compiled(tokens, use_cache=False).logits))
    assert used >= {"causal_conv1d", *operators}
    assert_close(logits[0], stock(tokens).logits)


def test_subclasses_and_hooked_layers(cpu):
    model, tokens = build("Mamba2", num_hidden_layers=3), inputs_of()["input_ids"]
    subclassed, hooked, patched = (layer.mixer for layer in model.backbone.layers)

    class Doubling(type(subclassed)):
        def forward(self, *inputs, **options):
            return 2 * super().forward(*inputs, **options)

    subclassed.__class__ = Doubling
    # As Accelerate does.
    hooked._hf_hook, hooked._old_forward = None, hooked.forward
    hooked.forward = lambda *inputs, **options: hooked._old_forward(*inputs, **options)
    patched.forward = functools.partial(patched.forward)
    expected = model(tokens).logits
    reasons = [part.reason for part in apply(model)]
    assert reasons == [None] * 4 + ["something else has replaced its forward"] * 2
    assert_close(model(tokens).logits, expected)
    for mixer in subclassed, hooked:
        assert "ssd" in operators_in(functools.partial(mixer, torch.ones(1, 3, 32)))


@pytest.mark.parametrize(
    ("name", "changes", "kind", "reason"),
    [
        ("Mamba2", {"state_size": 24}, "Mamba-2 scan", "ssm_state_size is 24, but must be a mult"),
        ("Mamba", {"conv_kernel": 9}, "convolution", "it has 9 taps"),
        ("Qwen3Next", {"linear_value_head_dim": 8}, "gated delta rule", "head_v_dim is 8"),
        ("Qwen3Next", {"head_dim": 288}, "attention", "head_dim is 288"),
    ],
)
def test_what_it_cannot_take_is_left_and_explained(cpu, name, changes, kind, reason):
    model, tokens = build(name, **changes), inputs_of()["input_ids"]
    expected = model(tokens).logits
    report = apply(model)
    assert {part.kind for part in report if part.reason} == {kind}
    assert f"left: {reason}" in repr(report)
    assert "replaced" in repr(report)
    assert_close(model(tokens).logits, expected)


def test_other_models_are_left_or_refused(cpu):
    assert all("float64" in part.reason for part in apply(build("Qwen3Next").double()))
    bloom = transformers.BloomModel(transformers.BloomConfig(vocab_size=9, n_layer=1))
    (part,) = apply(bloom)
    assert "does not use transformers' attention interface" in part.reason
    assert bloom.config._attn_implementation == "eager"
    with pytest.raises(TypeError, match="model is a Linear"):
        apply(torch.nn.Linear(1, 1))
