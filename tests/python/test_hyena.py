"""Hyena's filter, against the definition and torch-structured's."""

import pytest
import torch

from structjit import nn
from support import assert_accurate, exact

OPTIONS = [
    {},
    {"bias": False, "modulate": False, "lr_pos_emb": 0, "num_inner_mlps": 0, "w": 3},
    {"bidirectional": True, "normalized": True, "emb_dim": 7, "w_mod": 1.5, "shift": 0.05},
    {"bidirectional": True, "linear_mixer": True, "modulation_lr": 0.1, "lr": 0.2, "wd": 0.3},
    {"fast_decay_pct": 0.1, "slow_decay_pct": 2, "target": 0.2, "order": 4},
]


def theirs_with(**options):
    module = pytest.importorskip("torch_structured.monarch.hyena_utils")
    return module.HyenaFilter(5, seq_len=40, **options)


@pytest.mark.parametrize("options", OPTIONS)
def test_it_starts_as_torch_structured_does(options):
    torch.manual_seed(1)
    theirs = theirs_with(**options)
    torch.manual_seed(1)
    ours = nn.HyenaFilter(5, seq_len=40, **options)

    def settings(layer):
        return [(name, getattr(p, "_optim", None)) for name, p in layer.named_parameters()]

    assert settings(ours) == settings(theirs)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for key, values in ours.state_dict().items():
        assert_accurate(values, theirs.state_dict()[key])


@pytest.mark.parametrize("options", OPTIONS)
def test_checkpoints_of_torch_structured_load_unchanged(device, options):
    theirs = theirs_with(**options).double()
    ours = nn.HyenaFilter(5, seq_len=40, **options).to(device, torch.float64)
    ours.load_state_dict(theirs.state_dict())

    def as_upstream_needs(layer, x):
        k_rev = layer.filter_rev(33).mT if layer.bidirectional else None
        return layer(x, 33, layer.filter(33).mT, k_rev, layer.bias[None, :, None])

    x = torch.randn(2, 5, 33, dtype=torch.float64)
    expected, y = as_upstream_needs(theirs, x), ours(x.to(device))
    assert_accurate(y, expected)
    assert_accurate(as_upstream_needs(ours, x.to(device)), expected)
    for result in (expected, y):
        result.square().sum().backward()
    for own, other in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert_accurate(own.grad, other.grad)


@pytest.mark.parametrize(("length", "taps"), [(5, 5), (1, 1), (0, 0), (20, 7), (6, 16)])
def test_any_length_and_number_of_taps(device, length, taps):
    layer = nn.HyenaFilter(5, seq_len=16, bidirectional=True).to(device)
    x = torch.randn(2, 5, length, device=device)
    causal, ahead = exact(layer.filter(taps))[0], exact(layer.filter_rev(taps))[0]
    wide = exact(x)
    expected = exact(layer.bias)[:, None] * wide
    for t in range(length):
        for s in range(max(t - taps + 1, 0), min(t + taps + 1, length)):
            expected[..., t] += (causal[t - s] if s <= t else ahead[s - t - 1]) * wide[..., s]
    assert_accurate(layer(x, taps), expected)


@pytest.mark.parametrize("modulate", [True, False])
def test_under_autocast_and_compiled(device, modulate):
    layer = nn.HyenaFilter(5, seq_len=16, modulate=modulate, bidirectional=True).to(device)
    x = torch.randn(2, 5, 16, device=device)
    expected = layer(x)
    assert_accurate(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), expected)
    for dtype in (torch.float32, torch.bfloat16):
        with torch.autocast(device, torch.bfloat16):
            y = layer(x.to(dtype))
        assert y.dtype == dtype
        assert_accurate(y, expected, "bfloat16")


def test_an_argument_that_would_have_no_effect_is_refused(cpu):
    with pytest.raises(ValueError, match=r"dropout is 0\.5"):
        nn.HyenaFilter(5, dropout=0.5)
    with pytest.raises(ValueError, match="not bidirectional"):
        nn.HyenaFilter(5)(torch.ones(1, 5, 8), k_rev=torch.ones(5, 8))


def test_bad_arguments_are_named(cpu):
    layer, x = nn.HyenaFilter(5, seq_len=16), torch.ones(2, 5, 8)
    for call, words in [
        (lambda: nn.HyenaFilter(5, emb_dim=4), "emb_dim is 4"),
        (lambda: nn.HyenaFilter(5, target=0), "target is 0"),
        (lambda: layer(x.mT), r"\[2, 8, 5\], but needs \[batch, 5, L\]"),
        (lambda: layer(torch.ones(2, 5, 17)), "L is 17"),
        (lambda: layer(x, 8, layer.filter(8)), r"k_fwd has shape \[1, 8, 5\]"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
