version: v2
lint:
  use: [STANDARD]
  # Its names are NVSentinel's.
  ignore: [datamodels]
breaking:
  use: [FILE]
