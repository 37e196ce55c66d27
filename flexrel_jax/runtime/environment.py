"""Environment variables that must be set before JAX or TensorFlow is imported."""

import importlib.util
import os
import pathlib

# Without these, libtpu asks a cloud metadata address about a TPU that is not there.
_NO_TPU = {"TPU_SKIP_MDS_QUERY": "1", "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0"}
_QUIET_TENSORFLOW = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}


def on_tpu_host() -> bool:
    device_files = (pathlib.Path("/dev/accel0"), pathlib.Path("/dev/vfio/0"))
    return any(file.exists() for file in device_files) and importlib.util.find_spec("libtpu") is not None


def prepare_environment() -> None:
    defaults = dict(_QUIET_TENSORFLOW)
    if not on_tpu_host():
        defaults |= _NO_TPU
        if importlib.util.find_spec("libtpu") and not importlib.util.find_spec("jax_plugins"):
            defaults["JAX_PLATFORMS"] = "cpu"  # the tpu extra is here for `flexrel plan` alone
    for name, value in defaults.items():
        os.environ.setdefault(name, value)


def prepare_to_compile_only() -> None:
    """For compiling against a described TPU slice, even on a host whose own chips are busy."""
    os.environ.update(_NO_TPU, JAX_PLATFORMS="cpu", NO_GCE_CHECK="true", ALLOW_MULTIPLE_LIBTPU_LOAD="1")
    for name, value in (("TPU_WORKER_HOSTNAMES", "localhost"), ("TPU_ACCELERATOR_TYPE", "v5litepod-4")):
        os.environ.setdefault(name, value)
