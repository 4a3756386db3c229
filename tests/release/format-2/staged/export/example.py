# Unlike in seqtrain predict, the steps around the model are left out: decode.split_sentences.
import unicodedata

import ctranslate2
import sentencepiece

folder = "export"
source = sentencepiece.SentencePieceProcessor(folder + "/source.spm")
target = sentencepiece.SentencePieceProcessor(folder + "/target.spm")
translator = ctranslate2.Translator(folder)


def translate(text):
    if not text.strip():
        return ""
    pieces = source.encode(unicodedata.normalize("NFC", text.strip()), out_type=str)
    if len(pieces) > 1024:
        raise ValueError("the text has more than 1024 tokens")
    result = translator.translate_batch(
        [pieces],
        beam_size=1,
        length_penalty=1.0,
        no_repeat_ngram_size=0,
        max_input_length=0,
        min_decoding_length=1,
        max_decoding_length=6,
        suppress_sequences=[
            [target.id_to_piece(id)]
            for id in [
                0,
                1,
                3,
                4,
                5,
                6,
                7,
                8,
                9,
                10,
                11,
                12,
                13,
                14,
                15,
                16,
                17,
                18,
                19,
                20,
                21,
                22,
                23,
                24,
                25,
                26,
                27,
                28,
                29,
                30,
                31,
                32,
                33,
                34,
                130,
            ]
        ],
    )
    return target.decode(result[0].hypotheses[0])


print(translate("Your text."))
