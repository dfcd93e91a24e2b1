"""attn_implementation="structjit", against the stock "eager" code in float64."""

import copy
from functools import partial

import pytest
import torch

from support import exact

transformers = pytest.importorskip("transformers")
import structjit.transformers  # noqa: E402, F401
from structjit._attention import hugging_face  # noqa: E402

LENGTH, VOCABULARY = 21, 50
SMALL = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "initializer_range": 0.2}
TEXT = SMALL | {
    "vocab_size": VOCABULARY,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 16}
EXPERTS = {"num_experts_per_tok": 2, "experts_implementation": "eager"}

#: Each model's class, and its configuration.
DECODERS = {
    "Llama": ("LlamaForCausalLM", GROUPED),
    "Mistral": ("MistralForCausalLM", GROUPED | {"sliding_window": 7}),
    "Gemma 2": (
        "Gemma2ForCausalLM",
        GROUPED | {"sliding_window": 7, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 9},
    ),
    "gpt-oss": (
        "GptOssForCausalLM",
        GROUPED | EXPERTS | {"sliding_window": 7, "num_local_experts": 2},
    ),
    "DeepSeek-V3": (
        "DeepseekV3ForCausalLM",
        TEXT
        | {"num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 16, "v_head_dim": 16}
        | {"qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "first_k_dense_replace": 2},
    ),
}
MODELS = DECODERS | {
    "BERT": ("BertForMaskedLM", TEXT | {"hidden_dropout_prob": 0.0}),
    "ModernBERT": (
        "ModernBertForMaskedLM",
        TEXT | {"local_attention": 8, "cls_token_id": 1, "sep_token_id": 2, "eos_token_id": 2},
    ),
    "T5": (
        "T5ForConditionalGeneration",
        {"vocab_size": VOCABULARY, "d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 2}
        | {"num_heads": 4, "decoder_start_token_id": 0, "eos_token_id": None},
    ),
    "ViT": ("ViTForImageClassification", SMALL | {"image_size": 16, "patch_size": 4}),
    "Whisper": (
        "WhisperForConditionalGeneration",
        {"vocab_size": VOCABULARY, "d_model": 32, "num_mel_bins": 8, "max_source_positions": 15}
        | {f"{part}_layers": 1 for part in ("encoder", "decoder")}
        | {f"{part}_attention_heads": 2 for part in ("encoder", "decoder")}
        | {f"{part}_ffn_dim": 48 for part in ("encoder", "decoder")}
        | {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "init_std": 0.2},
    ),
}
#: Which of a second sequence's positions hold tokens. The first has no padding.
PADDINGS = {
    "none": lambda at: at >= 0,
    "left": lambda at: at >= 9,
    "right": lambda at: at < 17,
    "gaps": lambda at: at % 4 != 1,
}


@pytest.fixture(autouse=True)
def _finite_stock_masks(monkeypatch):
    """The least float64 is -inf in the stock code's float32 softmax, and spreads NaN."""
    masks = transformers.masking_utils
    monkeypatch.setitem(
        masks.AttentionMaskInterface._global_mapping,
        "eager",
        lambda **options: masks.eager_mask(**options | {"dtype": torch.float32}),
    )


@pytest.fixture(autouse=True)
def _convolutions_in_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def ours_and_stock(name, device, **changes):
    kind, options = getattr(transformers, MODELS[name][0]), MODELS[name][1] | changes
    ours = kind(kind.config_class(**options, attn_implementation="structjit")).eval()
    stock = copy.deepcopy(ours).double()
    stock.set_attn_implementation("eager")
    for module in stock.modules():
        # T5's stacks have configurations of their own.
        if hasattr(module, "config"):
            module.config._attn_implementation = "eager"
    return ours.to(device), stock


def inputs_of(name, padding="none"):
    tokens = torch.randint(3, VOCABULARY, (2, LENGTH))
    mask = torch.ones_like(tokens)
    mask[1] = PADDINGS[padding](torch.arange(LENGTH))
    if name == "ViT":
        return {"pixel_values": torch.randn(2, 3, 16, 16)}
    if name == "Whisper":
        audio = {"input_features": torch.randn(2, 8, 30)}
        return audio | {"decoder_input_ids": tokens, "decoder_attention_mask": mask}
    targets = {"decoder_input_ids": tokens[:, :6]} if name == "T5" else {}
    return {"input_ids": tokens, "attention_mask": mask, **targets}


def beside(model, inputs):
    return {
        name: own.to(model.device, model.dtype if own.is_floating_point() else None)
        if isinstance(own, torch.Tensor)
        else own
        for name, own in inputs.items()
    }


def assert_close(found, expected):
    """Several layers in float32, and stock code that takes its softmax in float32 too."""
    assert (exact(found) - expected).norm() <= 2e-5 * expected.norm()


def check_logits_and_gradients(ours, stock, inputs, rows=..., run=None, stock_inputs=None):
    results = []
    for model, call, given in (
        (ours, ours if run is None else run, inputs),
        (stock, stock, stock_inputs or inputs),
    ):
        logits = call(**beside(model, given)).logits[rows]
        parameters = [own for own in model.parameters() if own.requires_grad]
        grads = torch.autograd.grad(logits.sin().sum(), parameters, materialize_grads=True)
        results.append([logits, torch.cat([grad.flatten() for grad in grads])])
    for pair in zip(*results, strict=True):
        assert_close(*pair)


def check_padded(name, padding, ours, stock, **options):
    """Padding that sees only padding has no right value, so it is left out."""
    inputs = inputs_of(name, padding)
    is_causal = name in DECODERS or name == "Whisper"
    rows = torch.ones(2, LENGTH, dtype=torch.bool)
    if padding == "left" and (is_causal or name == "ModernBERT"):
        rows[1, :9] = False
    check_logits_and_gradients(ours, stock, inputs, ... if rows.all() else rows, **options)


@pytest.mark.parametrize("name", MODELS)
def test_logits_and_gradients(device, name):
    ours, stock = ours_and_stock(name, device)
    for padding in ["none"] if name == "ViT" else PADDINGS:
        check_padded(name, padding, ours, stock)


@pytest.mark.parametrize(
    ("name", "padding", "expected"),
    [
        ("Gemma 2", "left", [{"window", "key_starts"}, {"causal", "key_starts"}]),
        ("Llama", "right", [{"mask"}] * 2),
        ("BERT", "right", [{"key_lengths"}] * 2),
        ("T5", "none", [{"bias"}] * 2 + [{"causal", "bias"}, {"bias"}] * 2),
    ],
)
def test_each_layer_gets_the_cheapest_options(cpu, monkeypatch, name, padding, expected):
    calls, always = [], {"dropout", "scale", "softcap", "sinks"}

    def attention(q, k, v, **options):
        calls.append(options.keys() - always)
        return q

    monkeypatch.setattr(hugging_face, "attention", attention)
    ours_and_stock(name, cpu)[0](**inputs_of(name, padding))
    assert calls == expected


def generate(model, inputs, **options):
    options |= {"max_new_tokens": 9, "output_logits": True, "return_dict_in_generate": True}
    return model.generate(**beside(model, inputs), do_sample=False, **options)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", [*DECODERS, "T5"])
def test_generation(device, name, cache):
    ours, stock = ours_and_stock(name, device)
    # The second is shorter than a window, which then fills and slides.
    for padding, first in (("none", 0), ("left", 0), ("right", 0), ("gaps", LENGTH - 4)):
        inputs = {key: own[:, first:] for key, own in inputs_of("Llama", padding).items()}
        found = generate(ours, inputs, cache_implementation=cache, disable_compile=True)
        expected = generate(stock, inputs)
        assert found.sequences.cpu().equal(expected.sequences)
        assert_close(torch.stack(found.logits), torch.stack(expected.logits))


def packed_inputs(*lengths):
    positions = torch.cat([torch.arange(length) for length in lengths])[None]
    tokens = torch.randint(3, VOCABULARY, positions.shape)
    return {"input_ids": tokens, "position_ids": positions, "use_cache": False}


@pytest.mark.parametrize("name", ["Llama", "Mistral"])
def test_packed_sequences_do_not_see_each_other(device, name):
    ours, stock = ours_and_stock(name, device)
    inputs, offsets = packed_inputs(12, 1, 8), torch.tensor([0, 12, 13, 21], dtype=torch.int32)
    check_logits_and_gradients(ours, stock, inputs)
    lengths = {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets, "max_length_q": 12}
    for use_cache in (False, True):
        given = inputs | lengths | {"use_cache": use_cache}
        check_logits_and_gradients(ours, stock, given, stock_inputs=inputs)
    padded = inputs | lengths | {"attention_mask": torch.arange(LENGTH)[None] > 3}
    with pytest.raises(ValueError, match="cu_seq_lens_q cannot be combined with padding"):
        ours(**beside(ours, padded))


def test_a_mask_of_four_axes_or_a_model_s_own_overlay(device, monkeypatch):
    ours, stock = ours_and_stock("Llama", device)
    inputs = inputs_of("Llama")
    seen = (torch.rand(2, 1, LENGTH, LENGTH) < 0.5) | torch.eye(LENGTH, dtype=torch.bool)
    added = inputs | {"attention_mask": torch.where(seen, 0, torch.finfo().min)}
    for given in (added, inputs | {"attention_mask": seen}):
        check_logits_and_gradients(ours, stock, given, stock_inputs=added)

    code = transformers.models.llama.modeling_llama
    overlaid = partial(code.create_causal_mask, or_mask_function=lambda b, h, i, j: j < 5)
    monkeypatch.setattr(code, "create_causal_mask", overlaid)
    check_padded("Llama", "right", ours, stock)


def test_a_decoder_that_is_told_not_to_be_causal(device):
    check_logits_and_gradients(
        *ours_and_stock("Llama", device), inputs_of("Llama") | {"is_causal": False}
    )


def test_dropout_is_for_training_and_survives_checkpointing(device):
    ours, _ = ours_and_stock("BERT", device, attention_probs_dropout_prob=0.3)
    inputs = beside(ours, inputs_of("BERT", "right"))

    def gradient(seed):
        torch.manual_seed(seed)
        weight = ours.bert.encoder.layer[0].attention.self.query.weight
        return exact(torch.autograd.grad(ours(**inputs).logits.sin().sum(), weight)[0])

    assert_close(gradient(1), gradient(2))
    ours.train()
    expected = gradient(1)
    assert (gradient(2) - expected).norm() > 0.1 * expected.norm()
    ours.gradient_checkpointing_enable()
    assert_close(gradient(1), expected)


def compiled(model, **options):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend="aot_eager", **options)


@pytest.mark.parametrize("name", ["Gemma 2", "T5"])
def test_one_compiled_graph_serves_every_padding(device, name):
    ours, stock = ours_and_stock(name, device, num_hidden_layers=2, use_cache=False)
    run = compiled(ours)
    check_padded(name, "none", ours, stock, run=run)
    with torch.compiler.set_stance("fail_on_recompile"):
        for padding in PADDINGS:
            check_padded(name, padding, ours, stock, run=run)


def test_packed_sequences_are_compiled_for_any_length(device):
    ours, stock = ours_and_stock("Mistral", device, num_hidden_layers=1)
    run = compiled(ours, dynamic=True)
    check_logits_and_gradients(ours, stock, packed_inputs(12, 1, 8), run=run)
    with torch.compiler.set_stance("fail_on_recompile"):
        check_logits_and_gradients(ours, stock, packed_inputs(30, 9, 3), run=run)


@pytest.mark.parametrize("padding", ["left", "gaps"])
def test_decoding_from_a_static_cache_is_compiled(device, padding):
    ours, stock = ours_and_stock("Llama", device, num_hidden_layers=1)
    inputs = inputs_of("Llama", padding)
    torch.compiler.reset()
    config = transformers.CompileConfig(fullgraph=True, backend="aot_eager", mode=None)
    config._compile_all_devices = True
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    found = generate(ours, inputs, cache_implementation="static", compile_config=config)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] - graphs in (1, 2)
    assert_close(torch.stack(found.logits), torch.stack(generate(stock, inputs).logits))


def test_what_it_cannot_do_is_refused(cpu):
    ours, _ = ours_and_stock("Llama", cpu)
    inputs = inputs_of("Llama")
    with pytest.raises(ValueError, match="output_attentions"):
        ours(**inputs, output_attentions=True)
    with pytest.raises(NotImplementedError, match="block_table"):
        ours(**inputs, block_table=torch.zeros(2, 1))
    # It has attention of its own, which without a mask would see the future.
    config = transformers.BloomConfig(
        vocab_size=VOCABULARY, n_layer=1, attn_implementation="structjit"
    )
    with pytest.raises(TypeError, match='load it with "sdpa" or "eager"'):
        transformers.BloomModel(config)(**inputs)
