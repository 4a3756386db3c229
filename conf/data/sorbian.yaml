# Upper Sorbian to German: 60,000 pairs of news and other prose.
defaults: [files, _self_]
dataset: sorbian
language: hsb-de
