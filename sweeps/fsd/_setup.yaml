# @package _global_
# What FSD's experiments share (section 4.2): the models, all nine GLUE tasks, and the search for plain KD.
# The paper lists no epochs for its students, nor which is kept. Chosen: 3, as for its teacher, and the last.
epochs: 3
select: last
batch_size: 32
max_length: 128
padding: include  # as in the authors' code

sweep:
  axes:
    teacher: bert_base
    student: bert6
    task: [glue/wnli, glue/rte, glue/stsb, glue/cola, glue/mrpc, glue/sst2, glue/qnli, glue/qqp, glue/mnli]
    teacher.lr: {by: task, glue/stsb: 5e-5, glue/wnli: 5e-5, default: 2e-5}
  stages:
    vkd:  # section 4.2.3. FSD runs without its structures here, so it takes plain KD's alpha and temperature
      axes:
        terms.intra_cka.enabled: false
        terms.local_cka.enabled: false
        terms.global_structure.enabled: false
        alpha: [0.2, 0.5, 0.7]
        temperature: [5, 10, 20]
        lr: [1e-5, 2e-5, 5e-5]
