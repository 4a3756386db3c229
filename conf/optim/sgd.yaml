# Stochastic gradient descent with momentum.
kind: sgd
