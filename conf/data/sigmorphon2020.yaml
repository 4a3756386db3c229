# Pronunciations in 15 languages.
dataset: sigmorphon2020
language: fre
