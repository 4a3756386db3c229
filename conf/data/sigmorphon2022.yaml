# Inflection in 18 languages: data.language=pol.
defaults: [files, _self_]
dataset: sigmorphon2022
language: hun
sources: [source, features]
features: [features]
