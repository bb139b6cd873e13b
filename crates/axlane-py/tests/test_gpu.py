"""Whole networks on the GPU back end, against the CPU. Debian's mesa-vulkan-drivers is enough to run them."""

import os
import pickle
import subprocess

import numpy as np
import pytest

import axlane
from language_models import CHATS, executable, write_model
from models import CASES, mlp
from networks import convnet, minilm

SMOLLM2 = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


def assert_as_on_cpu(model, feeds):
    session = axlane.Session(model, device="gpu")
    session.record_profile()
    for found, expected in zip(session.run(None, feeds), axlane.Session(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())
    steps = session.profiles()[0].steps
    heavy = [step.kernel for step in steps if step.operator in ("contract", "conv", "attention")]
    assert heavy
    assert all(kernel.endswith("_gpu") for kernel in heavy), heavy
    # Nothing comes back before the end, so the run is one submission.
    assert [step.operator for step in steps].index("download") == len(steps) - 1


@pytest.mark.network
def test_minilm():
    assert_as_on_cpu(*minilm())


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
def test_convolutional_networks(name, tmp_path):
    assert_as_on_cpu(*convnet(name, tmp_path))


@pytest.mark.network
def test_smollm2_gives_the_greedy_tokens_of_the_cpu():
    cpu, gpu = (axlane.Generator(SMOLLM2, device=device) for device in ["cpu", "gpu"])
    assert gpu.generate("The capital of France is", 4, raw=True) == cpu.generate(
        "The capital of France is", 4, raw=True
    )


@pytest.mark.network
def test_lora_steps_on_smollm2_give_the_losses_of_the_cpu(tmp_path):
    rows, settings = [{"text": "The lighthouse is green."}], {"steps": 3, "batch": 1, "lr": 1e-3}
    cpu, gpu = (axlane.finetune(SMOLLM2, rows, tmp_path / name, device=name, **settings) for name in ["cpu", "gpu"])
    assert cpu.training[-1] < cpu.training[0] - 0.01
    np.testing.assert_allclose(gpu.training, cpu.training, rtol=1e-4)


def test_a_conversation_reuses_and_grows_a_cache_that_stays_on_the_device(tmp_path):
    write_model(tmp_path)
    opening, answers = CHATS[0]["messages"], {}
    for device in ["cpu", "gpu"]:
        generator = axlane.Generator(tmp_path, device=device)
        turns = [opening[:1], [*opening, *CHATS[1]["messages"][:1]], [*opening, *CHATS[2]["messages"][:1]]]
        answers[device] = [generator.generate(turn, 24) for turn in turns]
    assert answers["gpu"] == answers["cpu"]


def test_a_session_names_its_adapter_and_keeps_it_when_pickled():
    session = axlane.Session(mlp(), device="gpu")
    assert axlane.Session(mlp()).device == "cpu" != session.device == pickle.loads(pickle.dumps(session)).device
    with pytest.raises(axlane.Error, match='"cuda" is not one of cpu, gpu'):
        axlane.Session(mlp(), device="cuda")


def test_the_command_names_its_adapter_or_says_that_there_is_none(tmp_path):
    command = [executable(), "check", CASES / "conv_asymmetric_pads", "--device", "gpu"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"Running on {axlane.Session(mlp(), device='gpu').device}" in done.stderr
    no_drivers = os.environ | {"VK_ICD_FILENAMES": str(tmp_path / "none.json")}
    done = subprocess.run(command, capture_output=True, text=True, check=False, env=no_drivers)
    assert (done.returncode, "there is no GPU adapter" in done.stderr) == (1, True), done.stderr
    subprocess.run(command[:3], capture_output=True, check=True, env=no_drivers)
