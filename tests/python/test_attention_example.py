"""distilgpt2 on our attention, against the stock model in float64."""

import copy
import math

import pytest
import torch

from support import assert_accurate

transformers = pytest.importorskip("transformers")
import attend_gpt2  # noqa: E402

PROMPTS = ["The ferry leaves", "On the far bank of the river, past the mill, there stands a"]


@pytest.fixture(scope="module")
def pretrained():
    try:
        model, tokenizer = attend_gpt2.load()
    except OSError as error:
        pytest.skip(f"{attend_gpt2.MODEL} could not be fetched: {error}")
    tokenizer.pad_token = tokenizer.eos_token
    return model, tokenizer


@pytest.fixture
def models(pretrained, device):
    """Ours, the stock one, and their tokenizer."""
    model, tokenizer = pretrained
    ours, stock = copy.deepcopy(model).to(device), copy.deepcopy(model).to(device, torch.float64)
    ours.set_attn_implementation("structjit")
    with torch.no_grad():
        yield ours, stock, tokenizer


def test_the_logits_of_a_padded_batch(models):
    ours, stock, tokenizer = models
    for side in ("left", "right"):
        batch = tokenizer(PROMPTS, padding=True, padding_side=side, return_tensors="pt")
        is_token = batch.to(ours.device).attention_mask.bool()
        assert_accurate(ours(**batch).logits[is_token], stock(**batch).logits[is_token])


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_with_a_cache(models, cache):
    ours, stock, tokenizer = models
    options = {"max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
    options |= {"cache_implementation": cache, "disable_compile": True}
    for prompts in (PROMPTS[:1], PROMPTS):
        batch = tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt")
        result, expected = (m.generate(**batch.to(m.device), **options) for m in (ours, stock))
        assert result.sequences.equal(expected.sequences)
        assert_accurate(torch.stack(result.logits), torch.stack(expected.logits))


def test_the_command_scores_each_mask(pretrained, cpu, tmp_path, capsys):
    text = " ".join(f"On day {day} the ferry took {day * 7 % 23} sheep over." for day in range(22))
    (tmp_path / "ferry.txt").write_text(text)
    attend_gpt2.main([str(tmp_path / "ferry.txt")])
    error, _, _, *table = capsys.readouterr().out.splitlines()
    assert float(error.split()[-1].rstrip(".")) <= 1e-5

    stock, tokenizer = pretrained
    tokens = tokenizer(text, return_tensors="pt").input_ids
    assert 160 < tokens.numel() < 256
    expected = pytest.approx(math.exp(stock(tokens, labels=tokens).loss.item()), abs=0.01)
    # Only the masks that reach 64 tokens drop anything from so short a text.
    unchanged = [float(line.split()[-3]) == expected for line in table]
    assert unchanged == [True, True, False, True, False]
