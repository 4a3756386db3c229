# Muon for the layers' matrices, AdamW for the rest.
kind: muon
