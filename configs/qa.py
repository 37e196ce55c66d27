"""Question answering, for `eval.py`.

--config qa:benchmark=okvqa,questions=FILE,images=DIR,endpoint=URL,llm=NAME[,answers=FILE][,split=val][,paper]

benchmark  vqav2, okvqa, gqa, vizwiz, msrvtt_qa or msvd_qa
questions  its official file of questions
answers    for VQAv2 and OK-VQA, the annotations, if they are not beside the questions under their official name
split      a name for the report
paper      describes an image as FlexCap does, with OWLv2's best 128 boxes and several prefixes. Without it, OWL-ViT's
           best 16 boxes get no prefixes, which is much quicker and makes a prompt that small models can read
"""

from ml_collections import ConfigDict

from flexrel_jax import base_config, parse_options


def get_config(options: str = "") -> ConfigDict:
    given = parse_options(
        options, benchmark="vqav2", split="val", questions="", answers="", images="", endpoint="", llm="", paper=False
    )
    config = base_config()
    config.data.eval.update(kind=given.benchmark, path=given.questions, images=given.images, split=given.split)
    config.data.eval.annotations = (given.answers,) if given.answers else ()
    config.eval.tasks = ("question_answering",)
    config.eval.llm.update(endpoint=given.endpoint, model=given.llm)
    if given.paper:
        config.eval.update(detector="google/owlv2-base-patch16-ensemble", question_boxes=128)
        config.eval.question_attributes = ("colour", "material", "action", "use", "text")
    return config
