# A copy of the model on each device.
kind: ddp
