# Pronunciations in 15 languages.
defaults: [files, _self_]
dataset: sigmorphon2020
language: fre
