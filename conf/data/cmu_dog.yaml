# CMU Document Grounded Conversations.
defaults: [files, _self_]
dataset: cmu_dog
