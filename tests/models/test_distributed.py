"""Training under torchrun, in two CPU processes against one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import DAYS, FLAGS
from tiny_models import make_clicks, make_model

from evenfeed.jobs.training.job import trained
from evenfeed.models import distributed
from evenfeed.models.epochs import Run, fit


def torchrun(*arguments):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    loopback["PYTHONPATH"] = os.pathsep.join(sys.path)
    done = subprocess.run(
        [*command, "--nproc-per-node=2", *map(str, arguments)],
        env=loopback,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done


def weights_after_training():
    """With no random masks, and no loss over a batch's articles, two halves of a batch add up to the whole."""
    weights = {}
    for name, changes in {"lstur-ini": {"user_masking": 0.0}, "sentirec": {"sentiment_weight": 0.0}}.items():
        model = make_model(name, epochs=3, batch_size=16, **changes)
        fit(model.network.double(), make_clicks(model, count=64), lambda: None, Run(seed=0))
        weights |= {f"{name} {key}": value for key, value in model.network.state_dict().items()}
    return weights


@pytest.mark.thorough
def test_two_processes_reach_the_weights_of_one(tmp_path):
    torchrun(__file__, tmp_path)
    for rank in range(2):
        torch.testing.assert_close(load_file(tmp_path / str(rank)), weights_after_training())


def test_the_train_command_saves_each_network_once(copy):
    def cards():
        return [copy.networks.card(trained(copy.lake, DAYS[1], name)) for name in copy.settings.train.models]

    alone = cards()
    records = copy.lake.read("steps", [DAYS[1]]).to_pylist()
    copy.lake.write("steps", [row for row in records if not row["step"].startswith("train")], DAYS[1])
    command = [
        "--no-python",
        Path(sys.executable).with_name("evenfeed"),
        "train",
        "--day",
        DAYS[1],
        "--home",
        copy.home,
    ]
    assert torchrun(*command, *FLAGS).stderr.count("trained") == 2
    for one, two in zip(alone, cards(), strict=True):
        assert one["version"] != two["version"]
        assert two["epochs"][-1]["holdout"] == pytest.approx(one["epochs"][-1]["holdout"], abs=0.04)


if __name__ == "__main__":
    distributed.join()
    save_file(weights_after_training(), Path(sys.argv[1], str(distributed.rank())))
