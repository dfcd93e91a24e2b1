"""The reference vectors, which were recorded from the code that torch-structured came from."""

import json
from dataclasses import dataclass

import pytest
import torch

from support import assert_accurate, data_or_skip

FOLDER = "vectors/structured"


@dataclass
class Vector:
    op: str
    #: Those of the constructor or the function, and the options of a layer's call.
    arguments: dict
    call: dict
    #: The fault that the vector has and we do not, if any.
    quirk: str | None
    tensors: dict

    def group(self, prefix):
        """The tensors named `prefix.NAME`, by NAME."""
        pairs = ((key.partition("."), tensor) for key, tensor in self.tensors.items())
        return {name: tensor for (first, _, name), tensor in pairs if first == prefix}


def open_vector(name, device):
    path = data_or_skip(f"{FOLDER}/{name}.safetensors")
    with pytest.importorskip("safetensors").safe_open(path, "pt", device) as file:
        text, tensors = file.metadata(), {key: file.get_tensor(key) for key in list(file.keys())}
    for key in filter(None, text.pop("complex_tensors").split(",")):
        tensors[key] = torch.view_as_complex(tensors[key])
    op, quirk = text.pop("op"), text.pop("quirk", None)
    arguments = {key: json.loads(value) for key, value in text.items()}
    call = {key[5:]: arguments.pop(key) for key in text if key.startswith("call.")}
    return Vector(op, arguments, call, quirk, tensors)


def check_call(function, parameters, vector):
    """Compares `function(input)`, and every gradient that the vector has."""
    x = vector.tensors["input"].requires_grad_()
    y = function(x)
    assert_accurate(y, vector.tensors["output"])
    if "grad_output" in vector.tensors:
        y.backward(vector.tensors["grad_output"])
    for name, expected in vector.group("grad").items():
        assert_accurate((x if name == "input" else parameters[name]).grad, expected)


def check_layer(layer, vector):
    layer.load_state_dict(vector.group("param"))
    check_call(lambda x: layer(x, **vector.call), layer.state_dict(keep_vars=True), vector)
