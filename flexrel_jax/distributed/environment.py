"""Settings of the process that must be made before JAX or TensorFlow is imported."""

import ctypes
import importlib.util
import os
import pathlib
import platform
import sys
import warnings

# Without these, libtpu asks a cloud metadata address about a TPU that is not there.
_NO_TPU = {"TPU_SKIP_MDS_QUERY": "1", "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0"}
_QUIET_TENSORFLOW = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
_MALLOC_OPTIONS = {"M_TRIM_THRESHOLD": (-1, -1), "M_MMAP_MAX": (-4, 0), "M_ARENA_MAX": (-8, 1)}


def on_tpu_host() -> bool:
    device_files = (pathlib.Path("/dev/accel0"), pathlib.Path("/dev/vfio/0"))
    return any(file.exists() for file in device_files) and importlib.util.find_spec("libtpu") is not None


def keep_freed_memory() -> None:
    """XLA's CPU backend allocates its scratch space for each call, and glibc hands blocks that large back to the
    kernel. Faulting the pages in again took a third of a train step."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in _MALLOC_OPTIONS.values():
            ctypes.CDLL(None).mallopt(option, value)


def _on_cpu_host() -> bool:
    return not on_tpu_host() and importlib.util.find_spec("jax_plugins") is None


def avoid_cloud_look_ups() -> None:
    """Keeps libraries from asking a cloud metadata address about things that this machine does not have."""
    # With TensorFlow installed, epath would import it for `gs://` paths; gcsfs does the same job.
    os.environ.setdefault("EPATH_USE_TF", "false")
    # The tpu extra may be installed for `flexrel plan` alone.
    if importlib.util.find_spec("libtpu") and not on_tpu_host():
        for name, value in _NO_TPU.items():
            os.environ.setdefault(name, value)
        if _on_cpu_host():
            _prefer_cpu()


def _prefer_cpu() -> None:
    """JAX reads the variable when it is imported, so after that it has to be told directly."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    jax = sys.modules.get("jax")
    if jax and not jax.config.jax_platforms:
        jax.config.update("jax_platforms", "cpu")


def prepare_environment() -> None:
    """Sets up a process that FlexRel has to itself, such as a command's. Importing FlexRel changes nothing."""
    for name, value in _QUIET_TENSORFLOW.items():
        os.environ.setdefault(name, value)
    # Pillow warns well below our own limit on pixels.
    warnings.filterwarnings("ignore", message="Image size .* could be decompression bomb")
    avoid_cloud_look_ups()
    if _on_cpu_host():
        keep_freed_memory()


def prepare_to_compile_only() -> None:
    """For compiling against a described TPU slice, even on a host whose own chips are busy."""
    os.environ.update(_NO_TPU, JAX_PLATFORMS="cpu", NO_GCE_CHECK="true", ALLOW_MULTIPLE_LIBTPU_LOAD="1")
    for name, value in (("TPU_WORKER_HOSTNAMES", "localhost"), ("TPU_ACCELERATOR_TYPE", "v5litepod-4")):
        os.environ.setdefault(name, value)
