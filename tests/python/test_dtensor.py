"""DTensors in two processes give what whole tensors do in one."""

import json
from pathlib import Path

from support import finish, start_python


def test_every_call_and_layer_takes_dtensors(cpu, tmp_path):
    worker = Path(__file__).with_name("dtensor_worker.py")
    processes = [start_python(worker, rank, tmp_path, GLOO_SOCKET_IFNAME="lo") for rank in range(2)]
    try:
        for process in processes:
            finish(process)
    finally:
        processes[1].kill()

    for rank in range(2):
        report = json.loads((tmp_path / f"report{rank}").read_text())
        assert {name: error for name, error in report.items() if isinstance(error, str)} == {}
        kinds = {name: name.partition(":")[0] for name in report}
        assert set(kinds.values()) == {"local", "gathered", "any", "layer"}
        for name, collectives in report.items():
            if kinds[name] != "any":
                assert (collectives > 0) == (kinds[name] == "gathered"), name
