import os

# Before JAX or TensorFlow is imported: stay on the CPU, and ask no cloud metadata address.
os.environ.update(
    JAX_PLATFORMS="cpu",
    TPU_SKIP_MDS_QUERY="1",
    ENABLE_RUNTIME_UPTIME_TELEMETRY="0",
    NO_GCE_CHECK="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    TF_CPP_MIN_LOG_LEVEL="3",
    TF_ENABLE_ONEDNN_OPTS="0",
)

# Tiny models spend longer compiling than running. XLA_FLAGS="" tests with the flags that users get.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1 --xla_llvm_disable_expensive_passes=true")

# XLA's threads spin while they wait, so two workers that share two cores take far longer than two with one each.
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    worker, workers = int(os.environ["PYTEST_XDIST_WORKER"][2:]), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[worker::workers] or cores)

import gc
import pathlib
import signal
from types import SimpleNamespace

import filelock
import hypothesis
import jax
import pytest

import flexrel_jax
from flexrel_jax.cli.main import main
from flexrel_jax.distributed.environment import keep_freed_memory
from flexrel_jax.input_pipeline.formats.images import open_image
from flexrel_jax.input_pipeline.sources.base import SourceConfig
from flexrel_jax.input_pipeline.sources.scenes import DrawnScenes
from flexrel_jax.input_pipeline.support.skips import SkipReport
from tests.support.commands import QUICKSTART, run_flexrel, unavailable
from tests.support.owl import save_random
from tests.support.smolvlm import save_random_smolvlm

keep_freed_memory()
signal.signal(signal.SIGINT, signal.default_int_handler)  # as a background job, our processes would ignore Ctrl-C
gc.set_threshold(50_000)  # with these libraries loaded, collecting as often as usual takes an eighth of the time
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def common_tmp(tmp_path_factory):
    """One folder for all of pytest-xdist's workers. FLEXREL_TEST_KEEP names one that outlives the run."""
    if kept := os.environ.get("FLEXREL_TEST_KEEP"):
        return pathlib.Path(kept)
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def private_cache(common_tmp, tmp_path_factory):
    """Many tests compile the same programs, in this process and in others."""
    os.environ["FLEXREL_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    settings = {"compilation_cache_dir": str(common_tmp / "compiled"), "persistent_cache_min_compile_time_secs": 0.3}
    for name, value in settings.items():
        os.environ[f"JAX_{name.upper()}"] = str(value)
        jax.config.update(f"jax_{name}", value)


@pytest.fixture(scope="session")
def shared():
    folder = pathlib.Path(os.environ.get("FLEXREL_TEST_DATA", pathlib.Path(__file__).parents[2] / "shared"))
    if not (folder / "golden").is_dir():
        unavailable(f"the reference data is not in {folder}; set FLEXREL_TEST_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def photos():
    return sorted((pathlib.Path(flexrel_jax.__file__).parent / "demo/photos").glob("*.jpg"))


@pytest.fixture(scope="session")
def trained_run(common_tmp):
    """The quickstart model after a short run: enough for captions that depend on the box and the length."""
    workdir = common_tmp / "trained_run"
    with filelock.FileLock(common_tmp / "trained_run.lock"):
        if not (workdir / "eval/results.json").exists():
            settings = ["--config.total_steps=300", "--config.ckpt_steps=150", "--config.data.eval.max_images=40"]
            settings.append("--config.eval.loss_images=0")
            run_flexrel("train", *QUICKSTART, *settings, "--workdir", workdir)
    return workdir


@pytest.fixture
def flexrel(capsys):
    """Runs a command in this process."""

    def run(*arguments, status=0):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        assert code == status, err
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture(scope="session")
def tiny_owl(common_tmp):
    folder = common_tmp / "tiny_owl"
    with filelock.FileLock(common_tmp / "tiny_owl.lock"):
        if not folder.exists():
            save_random(folder, "owlv2")
    return folder


@pytest.fixture(scope="session")
def tiny_smolvlm(common_tmp):
    folder = common_tmp / "tiny_smolvlm"
    with filelock.FileLock(common_tmp / "tiny_smolvlm.lock"):
        if not (folder / "tokenizer.json").exists():
            save_random_smolvlm(folder)
    return folder


@pytest.fixture(scope="session")
def model(trained_run):
    return flexrel_jax.load(trained_run)


@pytest.fixture
def scenes(tmp_path):
    """Twelve held-out scenes as PNG files: each relation twice."""
    (folder := tmp_path / "scenes").mkdir()
    for number, record in enumerate(DrawnScenes(SourceConfig(split="test", max_images=12), SkipReport())):
        open_image(record).save(folder / f"{number:02d}.png")
    return folder
