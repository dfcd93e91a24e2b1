"""Every file of reference vectors. The folder lists them, so one that nothing can check fails."""

import pytest

import structjit
from structjit import nn, special
from support import DATA, assert_accurate, data_or_skip
from vectors import FOLDER, check_call, check_layer, open_vector

NAMES = sorted(path.stem for path in (DATA / FOLDER).glob("*.safetensors"))

#: The tensors that each function takes, in order.
FUNCTIONS = {
    "blockdiag_butterfly_multiply": ("input", "w1", "w2"),
    "blockdiag_multiply": ("input", "weight"),
    "butterfly_factor_to_matrix": ("input",),
    "butterfly_multiply": ("twiddle", "input"),
    "diag_mult": ("subdiag", "input"),
    "fftconv": ("input", "k", "D"),
    "hadamard_transform": ("input",),
    "krylov_multiply": ("subdiag", "v", "input"),
    "krylov_transpose_multiply": ("subdiag", "v", "input"),
}


def check_function(vector):
    function = getattr(structjit, vector.op, None) or getattr(nn, vector.op)
    parameters = {name: tensor.requires_grad_() for name, tensor in vector.group("param").items()}

    def call(x):
        tensors = parameters | {"input": x}
        positional = [tensors.pop(name) for name in FUNCTIONS[vector.op]]
        return function(*positional, **tensors, **vector.arguments)

    check_call(call, parameters, vector)


def check_transform(vector, device):
    """It must arrive at the stored parameters by itself."""
    make = getattr(special, vector.op.removeprefix("special."))
    layer, state = make(**vector.arguments, **vector.group("arg")).to(device), vector.group("param")
    if vector.quirk:
        layer.load_state_dict(state)
    assert layer.state_dict().keys() == state.keys()
    for key, value in layer.state_dict().items():
        assert_accurate(value, state[key], "float32")
    check_call(layer, layer.state_dict(keep_vars=True), vector)


@pytest.mark.parametrize("name", NAMES)
def test_results_and_gradients(device, name):
    vector = open_vector(name, device)
    if vector.op in FUNCTIONS:
        check_function(vector)
    elif vector.op.startswith("special."):
        check_transform(vector, device)
    else:
        layer = getattr(nn, vector.op)(**vector.arguments).to(device)
        check_layer(layer, vector)
        if (expected := vector.tensors.get("filter")) is not None:
            assert_accurate(layer.filter(expected.shape[1]), expected)


def test_no_file_is_left_unread():
    files = sorted(path.name for path in data_or_skip(FOLDER).iterdir())
    assert files
    assert files == sorted(f"{name}.safetensors" for name in NAMES)
