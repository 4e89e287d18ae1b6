import importlib.metadata
import json
import shutil
import subprocess

import pytest

from bofl.testbed.errors import TestbedError
from bofl.testbed.launch import provenance
from bofl.testbed.launch.app_folder import AppFolder
from bofl.testbed.launch.jobfile import read_jobs
from bofl.testbed.launch.progress import Progress
from rigs import REPOSITORY, command

APP = REPOSITORY / "examples/flower-digits"
PLAIN = f"app: {APP}\nboards:\n  - emulate: tx2\n    count: 2\n  - ssh: me@orin\n"


@pytest.fixture
def jobs(tmp_path):
    def read(text, *overrides):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_jobs(tmp_path / "job.yaml", overrides)

    return read


def test_a_sweep_is_every_combination_and_an_override_outranks_it(jobs):
    text = PLAIN + "sweep:\n  policy: [adaptive, max]\n  config.learning-rate: [1e-3, 0.1]\n  boards.0.count: [1, 3]\n"
    swept = jobs(text, "deadline=[30, 40]", "boards.0.count=4")
    assert [(job.policy, job.config["learning-rate"]) for job in swept] == [
        (policy, rate) for policy in ("adaptive", "max") for rate in (0.001, 0.1)
    ]
    assert swept[3].name == "flower-digits policy=max config.learning-rate=0.1"
    assert [board.name for board in swept[0].boards] == ["tx2-1", "tx2-2", "tx2-3", "tx2-4", None]
    assert swept[0].pacing == {"policy": "adaptive", "deadline": [30, 40]}


def test_an_override_reaches_into_what_is_swept(jobs):
    swept = jobs(PLAIN + "sweep:\n  boards: [[{emulate: nano}], [{emulate: tx2}]]", "boards.0.count=2")
    assert [[board.name for board in job.boards] for job in swept] == [["nano-1", "nano-2"], ["tx2-1", "tx2-2"]]


def test_a_file_as_people_save_it_gives_the_same_jobs(jobs):
    text = PLAIN + "policy: max\ndeadline: 60\ncollector:\n  web_port: 8000\nconfig: {batch-size: 60}\n"
    typed = (
        text.replace("policy: max", "Policy: MAX").replace("60", '"60"').replace("web_", "Web-").replace("tx2", "TX2")
    )
    assert jobs(("\ufeff---\n# mine\n\n" + typed).replace("\n", "\r\n")) == jobs(text.encode("utf-16")) == jobs(text)
    assert jobs(PLAIN + "env: {A: no, B: 010, C: 1:30, D: 2026-01-02}")[0].env == {
        "A": "no",
        "B": "010",
        "C": "1:30",
        "D": "2026-01-02",
    }


@pytest.mark.parametrize("baseline", ["{Policy: MAX}", "policy=max", "max", "{policy: '#2'}"])
def test_every_case_runs_with_the_same_seeds_and_is_compared_with_its_own_baseline(jobs, baseline):
    swept = "sweep:\n  policy: [adaptive, Max]\n  config.local-epochs: ['1', 2]\n"
    found = jobs(f"{PLAIN}{swept}config: {{seed: 7}}\nrepeats: 5\nbaseline: {baseline}", "repeats=2")
    cases = [{"policy": policy, "config.local-epochs": epochs} for policy in ("adaptive", "max") for epochs in (1, 2)]
    assert [(job.sweep.case, job.config["seed"], job.seed) for job in found] == [
        (case, seed, seed) for seed in (7, 8) for case in cases
    ]
    assert [job.sweep.baseline for job in found] == cases[2:] * 4
    assert (found[5].name, found[5].sweep.cases) == (
        "flower-digits policy=adaptive config.local-epochs=2 seed=8",
        cases,
    )


def test_a_baseline_whose_key_an_argument_has_fixed_is_dropped(jobs):
    (job,) = jobs(PLAIN + "sweep:\n  policy: [adaptive, max]\nbaseline: max", "policy=adaptive")
    assert (job.sweep.case, job.sweep.baseline) == ({}, None)


def test_the_keys_for_paced_can_be_turned_off_in_any_words(jobs, tmp_path):
    swept = jobs(PLAIN + "sweep:\n  compress: [Int8, no, false, null]\nselect: energy\ncheckpoint: no")
    assert [job.pacing for job in swept] == [
        {"select": "energy", **more} for more in ({"compress": "int8"}, {"compress": None}, {"compress": None}, {})
    ]
    folders = [jobs(PLAIN + text)[0].checkpoint_in(tmp_path / "id") for text in ("", "checkpoint: no", "checkpoint: a")]
    assert folders == [tmp_path / "id/checkpoint", None, tmp_path / "a/id"]


def test_a_job_is_shown_and_stored_with_its_settings_and_without_its_secrets(jobs):
    text = """
        app: .
        commands:
          server: WANDB_API_KEY=s3cret python s.py --lr 0.1 --hf-token s3cret --tokenizer bert --auth="s3cret too"
          client: python c.py https://me:s3cret@host/data https://host/a?signature=s3cret
        env: {LR: 0.05, ANY: s3cret, DB_PASSWORD: 1234}
        boards:
          - {emulate: tx2, env: {OTHER: s3cret}, node_config: {accessToken: s3cret, max-tokens: 512}}
        standby:
          - {emulate: tx2, node_config: {options: '{"api_key": "s3cret"}'}}
        sweep:
          env.API_KEY: [s3cret, s3cret2]
    """
    job = jobs(text)[1]
    stored = provenance.of_job(job, "sweep", {})
    assert ("s3cret" in json.dumps([stored, job.name]), stored["sweep"]["case"]) == (False, {"env.API_KEY": "#2"})
    assert stored["job"]["env"] == {"LR": 0.05, "ANY": "(hidden)", "DB_PASSWORD": "(hidden)", "API_KEY": "(hidden)"}
    assert stored["job"]["boards"][0]["node_config"] == {"accessToken": "(hidden)", "max-tokens": 512}
    assert "--lr 0.1 --hf-token (hidden) --tokenizer bert" in stored["job"]["commands"]["server"]


def test_a_job_keeps_the_apps_defaults_and_its_commit(jobs, tmp_path):
    def stored():
        (job,) = jobs(PLAIN + "config: {learning-rate: 0.5}", "app=app")
        return provenance.of_job(job, "sweep", AppFolder(app, ()).code())

    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        return subprocess.check_output(["git", "-C", tmp_path, *identity, *words], text=True).strip()

    app = shutil.copytree(APP, tmp_path / "app", ignore=shutil.ignore_patterns("__pycache__", "bofl-logs"))
    git("init", "-q")
    git("commit", "-qm", "Around the app", "--allow-empty")
    first = stored()
    assert (first["config"]["learning-rate"], first["config"]["batch-size"], first["app"]["commit"]) == (0.5, 32, None)
    assert first["server"]["packages"]["flwr"] == importlib.metadata.version("flwr")
    git("add", "app")
    git("commit", "-qm", "With the app")
    (app / "results.csv").touch()
    assert stored()["app"] == {**first["app"], "commit": git("rev-parse", "HEAD"), "changed": False}
    (app / "digits/task.py").write_text("")
    assert (stored()["app"]["changed"], stored()["app"]["sha256"] == first["app"]["sha256"]) == (True, False)


def test_an_apps_configs_are_part_of_its_code_and_its_results_and_job_files_are_not(tmp_path):
    code = ["app/main.py", "app/base.yaml", "conf/data/cifar.yml", "configs/a.json", "run_config.json", "server.py"]
    others = ["results.json", "metrics.yaml", ".pre-commit-config.yaml", "wandb/run-1/config.yaml", "out/config.json"]
    for name, text in {**dict.fromkeys(code + others, "{}"), "another-job.yaml": PLAIN}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert AppFolder(tmp_path, ()).code().keys() == set(code)


def test_a_resume_takes_more_jobs_and_refuses_changed_ones(jobs, tmp_path):
    def resumed(*overrides, code="1"):
        return Progress.resumed(jobs(text, *overrides), tmp_path / "job.yaml", {"app": {"a.py": code}}, tmp_path)

    text = PLAIN + "env: {MODEL: small, HF_TOKEN: old}\nsweep:\n  policy: [adaptive, max]"
    with pytest.raises(TestbedError, match="nothing to resume"):
        resumed()
    first = Progress.new(jobs(text), tmp_path / "job.yaml", {"app": {"a.py": "1"}}, tmp_path)
    with first.locked(tmp_path):
        first.save(tmp_path)
    assert "small" not in (tmp_path / f"sweeps/{first.id}.json").read_text()
    more = resumed("repeats=2", "restarts=9", "collector.port=1", "env.HF_TOKEN=renewed")
    assert (more.id, more.entries[:2], len(more.entries)) == (first.id, first.entries, 4)
    for overrides, code, words in [
        (["config.learning-rate=0.1"], "1", "config.learning-rate differs"),
        (["env.MODEL=large", "boards.0.count=1"], "1", "boards.1.emulate differs.*env.MODEL differs"),
        (["collector.database=other.db"], "1", "collector.database differs"),
        (["sweep.policy=[max]"], "1", "no longer a job 'flower-digits policy=adaptive'"),
        ([], "2", "app/a.py differs"),
    ]:
        with pytest.raises(TestbedError, match=f"cannot resume {first.id}, since the job has changed: .*{words}"):
            resumed(*overrides, code=code)


BOMB = "env:\n  a0: &a0 [1, 1, 1, 1, 1, 1]\n" + "".join(f"  a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 9))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("polcy: max", "job.yaml:6: there is no key 'polcy'; did you mean policy?"),
        ("    pyhton: x", "job.yaml:6: there is no key 'pyhton' in boards.1; did you mean python?"),
        (
            "config:\n  local_epochs: 2",
            "job.yaml:7: the app's config has no key 'local_epochs'; did you mean local-epochs?",
        ),
        ("config:\n  learning-rate: 0,1", "job.yaml:7: config.learning-rate is '0,1', unlike"),
        ("policy: fast", "job.yaml:6: the value of policy is not valid: expected one of adaptive, paper"),
        ("  - emulate: tx2@36", "job.yaml:6: the Jetson TX2 is emulated on L4T 32, not 36"),
        ("  - emulate: tx2:job.yaml", "job.yaml: no header names the knobs"),
        ("deadline: -1", "job.yaml:6: the value of deadline is not valid: expected auto, seconds"),
        ("deadline: true", "job.yaml:6: the value of deadline is not valid"),
        ("deadline: [30, true]", "job.yaml:6: the value of deadline is not valid"),
        ("  - {emulate: nano, count: true}", "job.yaml:6: the value of boards.2.count is not valid: expected a whole"),
        ("  - nano", "job.yaml:6: the value of boards.2 is not valid: expected keys and values"),
        ("env:\n  A: 1\n  B.2: [1]", "job.yaml:8: the value of env.B.2 is not valid: expected text, a number"),
        ("env:\n  A: 1\n  a b: 1", "job.yaml:8: the value of env.a b is not valid: expected a key of letters"),
        ("commands:\n  server: x", "job.yaml:6: the key 'client' is missing in commands"),
        ("commands:\n  server: x\n  clint: y", "job.yaml:8: there is no key 'clint' in commands; did you mean client?"),
        ("deadline: 60\nslack: 0.1", "job.yaml:7: slack goes with deadline: auto"),
        ("sweep:\n\n  polcy: [max]", "job.yaml:8: there is no key 'polcy'"),
        ("sweep:\n  policy: max", "job.yaml:7: cannot sweep policy"),
        ("sweep:\n  seed: [1, 2]", "job.yaml:7: cannot sweep seed: repeats: N runs"),
        ("repeats: 0", "job.yaml:6: the value of repeats is not valid"),
        ("repeats: true", "job.yaml:6: the value of repeats is not valid"),
        ("repeat: 5", "job.yaml:6: there is no key 'repeat'; did you mean repeats?"),
        ("repeats: 300\nsweep:\n  policy: [adaptive, max]", "at most 500 jobs"),
        ("repeats: 2\nsweep:\n  config.seed: [1, 2]", "job.yaml:6: repeats gives each job its seed"),
        ("seed: 1\nconfig: {seed: 2}", "job.yaml:6: seed and config.seed differ"),
        ("baseline: max", "job.yaml:6: baseline names a case of the sweep, and the file has no sweep"),
        ("baseline: min\nsweep:\n  policy: [adaptive, max]", "job.yaml:6: the baseline's policy is none of the swept"),
        ("baseline: {slack: 1}\nsweep:\n  policy: [max]", "job.yaml:6: the baseline's slack is not swept"),
        ("baseline: none\nsweep: {select: [none, energy], compress: [none, int8]}", "such as {select: none}"),
        ("compress: zip", "job.yaml:6: the value of compress is not valid: expected one of int8, topk, auto, none"),
        ("select: true", "job.yaml:6: the value of select is not valid: expected energy or none"),
        ("checkpoint: 5", "job.yaml:6: the value of checkpoint is not valid: expected true, false or a folder"),
        ("standby:\n  - {emulate: nano, name: tx2-1}", "job.yaml:7: each of up to 64 emulated boards needs a name"),
        ("standby:\n  - emulte: nano", "job.yaml:7: there is no key 'emulte' in standby.0; did you mean emulate?"),
        ("app: .", "job.yaml:6: the key 'app' is given twice"),
        ("  - emulate: orin", "job.yaml:6: 'orin' is not among the boards"),
        ("  - name: x", "job.yaml:6: a board takes either emulate"),
        ("  - {emulate: nano, name: tx2-1}", "job.yaml:6: each of up to 64 emulated boards needs a name of its own"),
        ("\tpolicy: max", "job.yaml:6: not YAML"),
        ("name: !!python/name:os.system", "not YAML"),
        (BOMB, "may have 20,000 values"),
        ("env: &loop [*loop]", "nested 12 deep"),
        ("env: " + "[" * 5000, "not YAML"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_named_with_its_line(jobs, more, message):
    with pytest.raises(TestbedError) as raised:
        jobs(PLAIN + more)
    assert message in str(raised.value)


@pytest.mark.parametrize("argument", ["polcy=max", "boards.7.count=1", "policy", "deadline=[", "app.x=1"])
def test_a_bad_override_is_named(jobs, argument):
    with pytest.raises(TestbedError) as raised:
        jobs(PLAIN, argument)
    assert argument.partition("=")[0] in str(raised.value)


def test_the_example_resolves_and_a_password_is_not_shown():
    result = command(
        "bofl",
        "launch",
        APP / "job.yaml",
        "--dry-run",
        "collector.database=postgresql://me:secret@db/x",
        "env.TOKEN=secret",
        "--json",
    )
    assert [job["policy"] for job in json.loads(result.stdout)["jobs"]] == ["adaptive", "max"]
    assert "secret" not in result.stdout
