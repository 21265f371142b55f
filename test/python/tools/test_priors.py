"""The learned priors, from mcts_cli's features through the fit and back into a search."""

import json
import math
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

from lora_mcts.tools.priors import examples, fit, train, values

ROOT = Path(__file__).resolve().parents[3]
CLI = ROOT / "build-test" / "mcts_cli"
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
HOPPER = ["--arch", "sm_90a", "--no-library"]

pytestmark = pytest.mark.skipif(not CLI.exists(), reason="build-test/mcts_cli is not built")


@pytest.fixture(autouse=True)
def _in_a_folder_with_the_data(tmp_path, monkeypatch):
    monkeypatch.setenv("LORA_MCTS_CLI", str(CLI))
    monkeypatch.chdir(tmp_path)
    subprocess.run(["tar", "xf", ROOT / "docs/study/training.tar.xz"], check=True)


def cli(*flags, given=""):
    return subprocess.run([CLI, *flags], env=NO_GPU, input=given, capture_output=True, text=True)


def priors(*flags, trace=""):
    request = json.dumps({"op": "moves", "trace": trace})
    decisions = json.loads(cli("--serve", *flags, given=request).stdout)["decisions"]
    return {each["label"]: each["prior"] for decision in decisions for each in decision["choices"]}


def write_weights(weights, greatest_k=1408, **more):
    ranges = {"16-bit": {"m": [3200, 4000], "n": [1, 7552], "k": [1, greatest_k]}}
    file = {"version": 1, "arch": "sm_90a", "ranges": ranges, "weights": weights} | more
    Path("w.json").write_text(json.dumps(file))
    return ["--priors", "w.json"]


def test_a_weight_multiplies_its_choices_odds_within_the_sizes_that_were_seen():
    problem = ["--program", "training/0003.ir", *HOPPER]
    written = priors(*problem, "--priors", "written")
    weights = {"16-bit graph: no fuse": {"one": 2}}
    assert priors(*problem, *write_weights(weights, greatest_k=1407)) == written
    changed = priors(*problem, *write_weights(weights))
    odds = [each["no fuse(main)"] / each["fuse(main)"] for each in (written, changed)]
    assert odds[1] / odds[0] == pytest.approx(math.exp(2))


@pytest.mark.parametrize(
    "problem",
    [
        ["--program", "training/0003.ir", "--arch", "sm_86"],
        ["--in-features", "256", "--out-features", "512", "--dtype", "bf16", *HOPPER],
        ["--sizes", "4096", *HOPPER],
    ],
    ids=["another target", "a layer", "the LoRA operator"],
)
def test_what_the_weights_were_not_fitted_to_keeps_the_written_priors(problem):
    assert priors(*problem) == priors(*problem, "--priors", "written")


def test_a_search_starts_from_the_shipped_weights():
    def first_trace(*flags):
        search = ["--program", "training/0024.ir", *HOPPER, "--trials", "1", "--out", "plan.cu"]
        assert cli(*search, *flags).returncode == 0
        entries = map(json.loads, Path(".lora-mcts/journal.jsonl").read_text().splitlines())
        return [entry["trace"] for entry in entries if entry["line"]][-1]

    assert "m=64, n=128" in first_trace("--priors", "written")
    assert "m=128, n=64" in first_trace()  # Measured, it is the faster.


def test_a_value_steers_the_search_and_leaves_the_priors():
    def fuses(*flags):
        assert cli(*problem, *flags, "--trials", "1", "--out", "plan.cu").returncode == 0
        return "fuse(main)" in Path(".lora-mcts/candidate.cu").read_text()

    problem = ["--program", "training/0003.ir", *HOPPER]
    flags = write_weights({}, values={"16-bit graph: no fuse": {"one": 2}})
    assert priors(*problem, *flags) == pytest.approx(priors(*problem, "--priors", "written"))
    assert fuses("--priors", "written")
    assert not fuses(*flags)


def test_the_value_model_predicts_the_speeds_of_a_problem_that_it_has_not_seen():
    names = ["seed4-0001", "seed4-0006", "seed4-0010", "0002", "0003", "0024", "seed4-0012"]
    found = examples.flatten([examples.trials_of(Path(f"training/{name}.ir")) for name in names])
    unseen = found.problem_of_trial == len(names) - 1
    predicted = values.fit(found, list(range(len(names) - 1))).predict(found)
    pairs = torch.stack([predicted[unseen], values.log_speeds(found)[unseen]])
    assert torch.corrcoef(pairs)[0, 1] > 0.7


def test_training_and_the_search_give_a_trial_the_same_likelihood():
    trials = examples.trials_of(Path("training/0036.ir"))
    found = examples.flatten([trials])
    weights = fit.fit(found, [0])
    rows = [dict(zip(found.number_names, row, strict=True)) for row in weights.tolist()]
    flags = write_weights(dict(zip(found.word_names, rows, strict=True)))
    likelihoods = fit.log_likelihoods(found, weights)
    assert found.rewards[likelihoods.argmax()] > 0.95
    assert found.rewards[fit.log_likelihoods(found, fit.no_weights(found)).argmax()] < 0.7

    first = examples.flatten([[trials[0] | {"decisions": trials[0]["decisions"][:1]}]])
    shared = weights[[found.word_names.index(word) for word in first.word_names]]
    shared = shared[:, [found.number_names.index(name) for name in first.number_names]]
    decision = trials[0]["decisions"][0]
    served = priors("--program", "training/0036.ir", *HOPPER, *flags)
    expected = torch.tensor([served[decision["choices"][decision["taken"]]["label"]]]).log()
    torch.testing.assert_close(fit.log_likelihoods(first, shared), expected)


def test_the_trainer_writes_weights_that_the_search_takes(capsys):
    Path("few").mkdir()
    for name in ("0002", "0003", "0020", "0024", "0030"):
        for file in Path("training").glob(f"{name}.*"):
            shutil.copy(file, "few")
    assert train.main(["few"]) == 0
    assert "200 trials of 5 problems" in capsys.readouterr().out
    assert priors("--program", "few/0003.ir", *HOPPER, "--priors", "weights.json") != priors(
        "--program", "few/0003.ir", *HOPPER, "--priors", "written"
    )
    Path("few/0030.ir").unlink()
    assert train.main(["few"]) == 2
    assert "needs 5 problems" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "holds no weights"),
        ("[]", "holds no weights"),
        ('{"version": 1, "arch": "", "ranges": {}, "weights": {"a": {"b": 1e9}}}', "beyond 1000"),
        ('{"version": 1, "arch": "", "ranges": {}, "weights": {}, "trust": 1e9}', "beyond 1000"),
        ('{"version": 2}', "not of version 1"),
        (
            '{"version": 1, "arch": "sm_90a", "ranges": {}, "weights": {"a": {"b": "c"}}}',
            "no weights",
        ),
        (
            '{"version": 1, "arch": "sm_90a", "ranges": {}, "weights": {"a": {"b": 1e999}}}',
            "no weights",
        ),
    ],
)
def test_bad_weights_are_refused(text, words):
    Path("w.json").write_text(text)
    refused = cli("--priors", "w.json", "--check-flags")
    assert (refused.returncode, words in refused.stderr) == (2, True), refused.stderr


def test_examples_need_a_journal_of_a_problem_that_is_covered():
    journal = ["--examples", "training/0002.jsonl"]
    assert "no trial of this problem" in cli("--program", "training/0003.ir", *journal).stderr
    assert "programs of one GEMM" in cli(*journal).stderr


def test_examples_take_the_sizes_and_the_mode_of_their_search():
    text = Path("training/0003.ir").read_text().replace("from 3712", "from 8").replace(" f16", "")
    Path("wide.ir").write_text(text)
    search = ["--sizes", "512", "--mode", "tf32", "--trials", "1", "--out", "plan.cu"]
    assert cli("--program", "wide.ir", *HOPPER, *search).returncode == 0
    trial = json.loads(cli("--program", "wide.ir", "--examples", ".lora-mcts").stdout)
    assert (trial["precision"], trial["sizes"]["m"]) == ("tf32", 512)


def test_one_size_beyond_the_training_keeps_the_written_priors():
    Path("wide.ir").write_text(Path("training/0003.ir").read_text().replace("to 3712", "to 20000"))
    for sizes, applies in (("3712", True), ("3712,20000", False)):
        problem = ["--program", "wide.ir", "--sizes", sizes, *HOPPER]
        assert (priors(*problem) != priors(*problem, "--priors", "written")) == applies
