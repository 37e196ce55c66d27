"""Settings of the process that must be made before JAX or TensorFlow is imported."""

import ctypes
import importlib.util
import os
import platform
import sys
import warnings

# Without these, libtpu asks a cloud metadata address about a TPU that is not there.
_NO_TPU = {"TPU_SKIP_MDS_QUERY": "1", "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0"}
_QUIET_TENSORFLOW = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
# libtpu wants to know its slice even when it only compiles. The slice that is compiled for is named elsewhere.
_STAND_IN_TPU = {"TPU_WORKER_HOSTNAMES": "localhost", "TPU_ACCELERATOR_TYPE": "v5litepod-4"}

# The parameters of glibc's `mallopt`, as malloc.h numbers them.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def prepare_environment() -> None:
    """Sets up a process that FlexRel has to itself, such as a command's. Importing FlexRel changes nothing."""
    _set_defaults(_QUIET_TENSORFLOW)
    # Pillow warns well below our own limit on pixels.
    warnings.filterwarnings("ignore", message="Image size .* could be decompression bomb")
    # gcsfs would answer from listings that it has kept, and miss what other hosts and Orbax have written since.
    os.environ.setdefault("FSSPEC_GCS", '{"use_listings_cache": false}')
    avoid_cloud_look_ups()
    if _on_cpu_host():
        keep_freed_memory()


def prepare_to_compile_only() -> None:
    """Sets up a process to compile for a described TPU slice, even on a host whose chips are busy."""
    os.environ.update(_NO_TPU, JAX_PLATFORMS="cpu", NO_GCE_CHECK="true", ALLOW_MULTIPLE_LIBTPU_LOAD="1")
    _set_defaults(_STAND_IN_TPU)
    if jax := sys.modules.get("jax"):  # it has read the variable already
        jax.config.update("jax_platforms", "cpu")


def avoid_cloud_look_ups() -> None:
    """Keeps libraries from asking a cloud metadata address about things that this machine does not have."""
    # With TensorFlow installed, epath would import it for `gs://` paths; gcsfs does the same job.
    os.environ.setdefault("EPATH_USE_TF", "false")
    # The tpu extra may be installed for `flexrel plan` alone.
    if _is_installed("libtpu") and not on_tpu_host():
        _set_defaults(_NO_TPU)
        if _on_cpu_host():
            _prefer_cpu()


def keep_freed_memory() -> None:
    """Makes glibc keep freed memory for the next allocation, which speeds up JAX on a CPU.

    XLA's CPU backend allocates its scratch space for each call, and glibc hands blocks that large back to the kernel.
    Faulting the pages in again took a third of a train step.
    """
    libc_name, _ = platform.libc_ver()
    if libc_name != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)  # never shrink the heap
    libc.mallopt(_M_MMAP_MAX, 0)  # take large blocks from the heap too
    libc.mallopt(_M_ARENA_MAX, 1)  # one heap for all threads


def give_back_freed_memory() -> None:
    """Returns to the system what `keep_freed_memory` has kept, after work whose size will not come again soon."""
    libc_name, _ = platform.libc_ver()
    if libc_name == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def on_tpu_host() -> bool:
    """Says whether this machine has a TPU and its library, without starting either."""
    return _is_installed("libtpu") and has_tpu_chips()


def has_tpu_chips() -> bool:
    """Looks for TPU chips on the PCI bus, as JAX itself does to choose its platform."""
    from jax._src import hardware_utils

    chips, _ = hardware_utils.num_available_tpu_chips_and_device_id()
    return chips > 0


def _on_cpu_host() -> bool:
    return not on_tpu_host() and not _is_installed("jax_plugins")  # GPU support comes as a plugin


def _prefer_cpu() -> None:
    """Makes the CPU JAX's platform, unless the user has chosen one."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    # JAX reads the variable when it is imported, so after that it has to be told directly.
    jax = sys.modules.get("jax")
    if jax and not jax.config.jax_platforms:
        jax.config.update("jax_platforms", "cpu")


def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _set_defaults(variables: dict[str, str]) -> None:
    """Sets the environment variables that the user has not set."""
    for name, value in variables.items():
        os.environ.setdefault(name, value)
