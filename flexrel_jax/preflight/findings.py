"""What `flexrel check` reports. The fields' names are the keys of its JSON."""

import dataclasses

from flexrel_jax.distributed import processes


@dataclasses.dataclass(frozen=True)
class Finding:
    """The outcome of one check."""

    name: str
    passed: bool
    detail: str
    advice: list[str] = dataclasses.field(default_factory=list)  # after a failure, the settings to try, in order


@dataclasses.dataclass(frozen=True)
class Speed:
    """The train step's, with full rows and no input pipeline."""

    seconds_per_step: float
    images_per_second: float
    utilisation: float


@dataclasses.dataclass(frozen=True)
class Report:
    passed: bool
    device_kind: str
    devices: int
    processes: int
    mesh: dict[str, int]
    dtype: str
    attention_kernel: str
    batch_size: int  # as it was run
    config_batch_size: int
    checks: list[Finding]
    speed: Speed | None  # None if the train step did not run
    versions: dict[str, str]


def as_all_hosts_find(findings: list[Finding]) -> list[Finding]:
    """Joins every process's findings. A check has failed if it failed in any of them."""
    joined: dict[str, Finding] = {}
    for process, stated in enumerate(processes.gather([dataclasses.asdict(finding) for finding in findings])):
        for fields in stated:
            finding = Finding(**fields)
            if process:
                finding = dataclasses.replace(finding, detail=f"in process {process}, {finding.detail}")
            if finding.name not in joined or (joined[finding.name].passed and not finding.passed):
                joined[finding.name] = finding
    return list(joined.values())
