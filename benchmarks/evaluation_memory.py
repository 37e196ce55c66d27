"""The memory that each config's largest evaluation call needs on one device, by this machine's compiler."""

import argparse
import json

from flexrel_jax.distributed.environment import prepare_environment


def gigabytes_needed(spec: str) -> float:
    """Compiles every call for one device in bfloat16, as on an accelerator, and runs none. The weights count."""
    import jax

    from flexrel_jax.config.loading import ConfigFile
    from flexrel_jax.distributed import mesh as meshes
    from flexrel_jax.preflight.evaluation_calls import EvaluationCalls
    from flexrel_jax.preflight.memory_needs import evaluation_needs

    config = ConfigFile(spec).load({"compute.dtype": "bfloat16"})
    needs = evaluation_needs(EvaluationCalls(config, meshes.replica_mesh(jax.devices()[:1])))
    if needs.memory_bytes is None:
        raise SystemExit(f"{spec}: the compiler refused a call, and gave no size.")
    return needs.memory_bytes / 1e9


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.evaluation_memory", description=__doc__)
    parser.add_argument("configs", nargs="+", metavar="CONFIG", help="as for --config")
    args = parser.parse_args()
    prepare_environment()
    for spec in args.configs:
        print(json.dumps({"config": spec, "gigabytes": round(gigabytes_needed(spec), 1)}), flush=True)


if __name__ == "__main__":
    main()
