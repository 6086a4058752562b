"""`evenfeed train` under torchrun."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from support import DAYS, FLAGS, cli, reopen

from evenfeed.jobs.train import trained
from evenfeed.models.model import Model

# With no random masks and no loss over a batch's articles, two halves of a batch add up to the whole.
PLAIN = ["lstur.dropout=0", "lstur.user_masking=0", "lstur.pretraining_epochs=0", "lstur.epochs=1"]


def test_two_processes_train_what_one_does(copy):
    flags = [*FLAGS, *(flag for setting in PLAIN for flag in ("--set", setting)), "--set", "train.device=cpu"]
    arguments = ["train", "--day", str(DAYS[1]), "--home", str(copy.home), *flags]

    def weights(name):
        return Model.load(copy.networks.folder(trained(copy, DAYS[1], name))).network.state_dict()

    def holdout(name):
        return copy.networks.card(trained(copy, DAYS[1], name))["epochs"][-1]["holdout"]

    before, sentirec_alone = weights("lstur-ini"), holdout("sentirec")
    assert cli(*arguments, "--set", "train.models=lstur-ini").code == 0
    alone, version = weights("lstur-ini"), trained(copy, DAYS[1], "lstur-ini")
    records = copy.lake.read("steps", [DAYS[1]]).to_pylist()
    copy.lake.write("steps", [row for row in records if not row["step"].startswith("train")], DAYS[1])

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, "--nproc-per-node=2", "--no-python", Path(sys.executable).with_name("evenfeed"), *arguments]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    done = subprocess.run(command, env=loopback, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr

    def distance(first, second):
        return torch.cat([(first[name] - second[name]).flatten() for name in first]).norm()

    assert trained(copy, DAYS[1], "lstur-ini") != version
    assert distance(weights("lstur-ini"), alone) < 0.1 * distance(before, alone)
    assert np.isclose(holdout("sentirec"), sentirec_alone, atol=0.03)
    assert done.stderr.count("trained") == 2
    assert not list(reopen(copy).lake.root.glob("checkpoints/*"))
