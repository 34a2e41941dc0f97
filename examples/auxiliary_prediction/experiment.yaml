# IPPO whose policy also predicts its next observation.
defaults:
  - override /env: simple_spread
model:
  type: module
  target: predict.Predictor
  extra_outputs: {prediction: 18}
algorithm:
  learner: predict.PredictivePpo
  args: {weight: 0.1}
