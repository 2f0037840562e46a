import pytest

import daskgbm
from daskgbm.cluster.local import local_cluster
from daskgbm.diagnosis.gpus import GpuFacts, Link, judge_gpu, judge_links
from tests.helpers import CPU, mixed, run, write


def doctor(client, *arguments):
    return run("doctor", *arguments, "--scheduler", client.scheduler.address)


def test_a_healthy_cluster(client, tmp_path):
    done = doctor(client, write(mixed(), tmp_path, 2), "--device", "cpu")
    assert done.returncode == 0, done.stdout
    for line in (
        "2 workers on 1 host",
        "free, and writes",
        "every worker reads the 2 files",
        "16 MiB over 2 workers in",
    ):
        assert line in done.stdout


def test_each_failure_has_its_remedy(tmp_path):
    done = run("doctor", tmp_path / "nothing", "--device", "cuda", env={"CUDA_VISIBLE_DEVICES": ""})
    lines = done.stdout.splitlines()
    failures = {line.split()[1]: lines[i + 1].strip() for i, line in enumerate(lines) if line.startswith("FAIL")}
    assert done.returncode == 1
    assert list(failures) == ["GPU", "data"]
    assert failures["data"] == "Mend the path or the file."


def test_mixed_versions_are_reported_and_training_refuses_them(tmp_path):
    def pose_as(package, version):
        module = __import__(package)
        before, module.__version__ = module.__version__, version
        return before

    data = daskgbm.Dataset(write(mixed(), tmp_path), label="y")
    with local_cluster("cpu", 2) as client:
        odd = list(client.nthreads())[:1]
        for package in ("xgboost", "daskgbm"):
            (before,) = client.run(pose_as, package, "0.0.1", workers=odd).values()
            with pytest.raises(daskgbm.InputError, match=f"(?i)has {package} 0.0.1, and this process has {before}"):
                daskgbm.train(client, CPU, data)
            done = doctor(client)
            assert (done.returncode, f"{package} is {before} here, but 0.0.1 on worker" in done.stdout) == (1, True)
            client.run(pose_as, package, before, workers=odd)


@pytest.mark.parametrize(
    ("facts", "verdict", "words"),
    [
        (GpuFacts("no kernel image", (3, 4), 13, 13, 13, "Tesla V100", (7, 0)), "FAIL", "xgboost==3.2.*"),
        (GpuFacts(None, (3, 2), 12, 12, 12, "Tesla V100", (7, 0)), "ok", "boosted a round on its Tesla V100"),
        (GpuFacts("fell back", (3, 4), 13, 13, 12, "Tesla T4", (7, 5)), "FAIL", "a driver for CUDA 12"),
        (GpuFacts(None, (3, 4), 13, 12, 13, "H100", (9, 0)), "warn", "CuPy for CUDA 12"),
        (GpuFacts("built without CUDA", (3, 4), None, 13, 13, "H100", (9, 0)), "FAIL", "xgboost-cpu"),
    ],
)
def test_the_verdict_on_made_up_gpus(facts, verdict, words):
    finding = next(judge_gpu("0", facts, wanted=False))
    assert (finding.verdict, words in str(finding)) == (verdict, True)


def test_the_verdict_on_made_up_links():
    summary, odd = judge_links("host", [Link((0, 1), True, True), Link((1, 0), False, True)])
    assert "1 are reported and 2 work" in summary.detail
    assert "GPU 1 to 0 works but is not reported" in odd.detail
