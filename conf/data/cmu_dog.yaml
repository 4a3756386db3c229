# CMU Document Grounded Conversations.
dataset: cmu_dog
language: null
