"""Question answering, for `eval.py`.

--config qa:benchmark=okvqa,questions=FILE,images=DIR,endpoint=URL,llm=NAME[,answers=FILE][,split=val]

benchmark  vqav2, okvqa, gqa, vizwiz, msrvtt_qa or msvd_qa
questions  its official file of questions
answers    for VQAv2 and OK-VQA, the annotations, if they are not beside the questions under their official name
split      a name for the report
"""

from ml_collections import ConfigDict

from flexrel_jax import base_config, parse_options


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(
        options, benchmark="vqav2", split="val", questions="", answers="", images="", endpoint="", llm=""
    )
    config = base_config()
    config.data.eval.update(kind=given.benchmark, path=given.questions, images=given.images, split=given.split)
    config.data.eval.annotations = (given.answers,) if given.answers else ()
    config.eval.tasks = ("question_answering",)
    config.eval.llm.update(endpoint=given.endpoint, model=given.llm)
    return config
