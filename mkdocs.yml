site_name: minigrad
site_dir: build/site
theme:
  name: readthedocs
  highlightjs: false
hooks: [docs/reference.py]
exclude_docs: |
  *.py
  __pycache__/
markdown_extensions: [tables, fenced_code]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Start:
      - index.md
      - numpy.md
      - torch.md
      - torch-coverage.md
      - from-pytorch.md
      - limits.md
  - Gradients:
      - autograd.md
      - promotion.md
      - transforms.md
      - vmap.md
      - control-flow.md
      - custom-ops.md
      - testing.md
      - sparse.md
      - distributions.md
  - Networks:
      - nn.md
      - training.md
      - saving.md
      - fit.md
      - mixed-precision.md
      - distributed.md
      - notebooks.md
      - pretrained.md
      - language-models.md
      - qabot.md
  - Speed:
      - performance.md
      - profiling.md
      - opperf.md
      - compile.md
      - onnx.md
      - gpu.md
      - cudnn.md
  - Inside:
      - architecture.md
      - extending.md
