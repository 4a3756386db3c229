"""CTranslate2's converter, given what it expects and transformers no longer provides."""

from typing import Any

from seqtrain.errors import import_extra

converters: Any = import_extra("ctranslate2.converters", "exporting to CTranslate2", "export")

_NORM_COMES_FIRST = {"bart": False, "mbart": True, "pegasus": True}


class Converter(converters.TransformersConverter):  # type: ignore[misc]
    def load_model(self, *arguments: Any, **keys: Any) -> Any:
        model = super().load_model(*arguments, **keys)
        self.config = config = model.config
        if config.model_type in _NORM_COMES_FIRST:
            config.normalize_before = _NORM_COMES_FIRST[config.model_type]
        return model

    def load_tokenizer(self, *arguments: Any, **keys: Any) -> Any:
        tokenizer = super().load_tokenizer(*arguments, **keys)
        self.config.tokenizer_class = type(tokenizer).__name__  # it tells mBART-50 from mBART-25
        # CTranslate2 cannot load a model that lacks one of these, even if it is never used.
        tokenizer.bos_token = tokenizer.bos_token or tokenizer.eos_token
        tokenizer.unk_token = tokenizer.unk_token or tokenizer.eos_token
        if hasattr(tokenizer, "lang_token_to_id"):  # M2M100 keeps these out of its vocabulary
            vocab = tokenizer.get_vocab() | tokenizer.lang_token_to_id
            tokenizer.get_vocab = lambda: vocab
            tokenizer.num_madeup_words = self.config.vocab_size - len(vocab)
        return tokenizer
