"""The full-size programs are lowered for accelerators, which needs neither a device nor its compiler."""

import re

import jax
import pytest

from flexrel_jax.config.loading import ConfigFile
from flexrel_jax.distributed import mesh as meshes
from flexrel_jax.preflight.evaluation_calls import EvaluationCalls
from flexrel_jax.preflight.slices import named_slice
from flexrel_jax.training.program import TrainProgram


@pytest.mark.parametrize("name", ["flexrel_so400m", "flexcap_vg"])
def test_the_programs_lower_and_no_float32_product_is_rounded(name):
    config = ConfigFile(name).load({})
    pod = named_slice(config, "a pod", "v5e:16x16")
    programs = EvaluationCalls(config, pod.host_mesh).trace()
    programs["training"] = TrainProgram(config, pod.mesh, relational=config.relational.weight > 0).trace()
    for program in ("training", "decoding", "embedding"):
        for platform in ("tpu", "cuda"):
            products = re.findall(r"dot_general .*", programs[program].lower(lowering_platforms=(platform,)).as_text())
            in_float32 = [product for product in products if re.search(r": \(tensor<\S*f32>, tensor<\S*f32>", product)]
            assert 0 < len(in_float32) < len(products)
            # The gradient of attention's float32 logits is the one product that may be rounded.
            assert all("HIGHEST" in product for product in in_float32 if "batching_dims" not in product)


def test_at_448_pixels_a_tpu_gets_the_splash_kernel():
    config = ConfigFile("flexcap_vg").load({"model.encoder.depth": 1, "model.decoder.depth": 2})
    step = TrainProgram(config, named_slice(config, "a pod", "v5e:16x16").mesh, relational=False).trace()
    kernels = set(re.findall(r"splash_mha_[a-z]+", step.lower(lowering_platforms=("tpu",)).as_text()))
    assert kernels == {"splash_mha_fwd", "splash_mha_dq", "splash_mha_dkv"}


def test_literal_decoding_at_448_pixels_fits_by_the_compilers_analysis():
    config = ConfigFile("flexcap_vg").load({"compute.dtype": "bfloat16"})
    calls = EvaluationCalls(config, meshes.replica_mesh(jax.devices()[:1]))
    analysis = calls.trace()["decoding"].lower().compile().memory_analysis()
    assert analysis.argument_size_in_bytes + analysis.temp_size_in_bytes < 12e9
