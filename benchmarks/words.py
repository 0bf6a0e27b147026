"""Word errors of a real recogniser."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import batched

import jiwer
import numpy as np
import torch
from transformers import Wav2Vec2ForCTC, Wav2Vec2Processor, WhisperForConditionalGeneration, WhisperProcessor

import rtsep
from benchmarks.agents_scenes import add_noise_floor, create_background_talker, create_silence, load_utterances
from benchmarks.corpus import Corpus, load_speech, print_header, print_row
from benchmarks.systems import NO_ENROLLMENT, SYSTEMS
from rtsep.constants import SAMPLE_RATE
from rtsep.evaluation.measures import mix_at_ratio
from rtsep.samples import Samples

RECOGNIZER = "facebook/wav2vec2-base-960h"
CALL_RECOGNIZER = "openai/whisper-tiny"
TALKER_LEVELS_DB = (-5, -10)
CALL_COUNT = 72  # over 5,000 words
REPLY_SECONDS = 3  # between the caller's two turns, while the agent would answer

type Process = Callable[[Samples], Samples]


def measure_errors(corpus: Corpus) -> None:
    """word error rate in per cent, with wav2vec2-base-960h"""
    processor = Wav2Vec2Processor.from_pretrained(RECOGNIZER)
    model = Wav2Vec2ForCTC.from_pretrained(RECOGNIZER)

    @torch.inference_mode()
    def transcribe(audio: Samples) -> str:
        return processor.batch_decode(
            model(**processor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")).logits.argmax(-1)
        )[0]

    references = [(speaker / "test-1.txt").read_text().strip() for speaker, _ in corpus.list_pairs()]
    print_header("", "Clean", "Other talker at 0 dB", "At -10 dB")
    for name in ("Untouched", "rtsep", "DeepFilterNet3", "Hush"):
        transcripts = []
        for speaker, other in corpus.list_pairs():
            target = load_speech(speaker / "test-1.flac")
            talker = load_speech(other / "test-2.flac")
            scenes = target, mix_at_ratio(target, talker), mix_at_ratio(target, talker, 10)
            transcripts.append(
                [
                    transcribe(SYSTEMS[name].separate(speaker / "enrol.flac", audio)[0] if name in SYSTEMS else audio)
                    for audio in scenes
                ]
            )
        print_row(name, *(100 * jiwer.wer(references, list(texts)) for texts in zip(*transcripts, strict=True)))


@cache
def _load_call_recognizer() -> tuple[WhisperProcessor, WhisperForConditionalGeneration]:
    return WhisperProcessor.from_pretrained(CALL_RECOGNIZER), WhisperForConditionalGeneration.from_pretrained(
        CALL_RECOGNIZER
    )


@torch.inference_mode()
def _transcribe_turns(turns: Sequence[Samples]) -> list[str]:
    """The limits on the output keep one repetition loop from dominating a cell."""
    processor, model = _load_call_recognizer()
    texts = []
    for batch in batched(turns, 10, strict=False):
        inputs = processor(list(batch), sampling_rate=SAMPLE_RATE, return_tensors="pt", return_attention_mask=True)
        tokens = model.generate(**inputs, language="en", max_new_tokens=100, no_repeat_ngram_size=5)
        texts += processor.batch_decode(tokens, skip_special_tokens=True)
    return texts


def _score_calls(corpus: Corpus, process: Process, talker_db: float) -> list[float]:
    """One row of the table. The standard error is that of a ratio, with speakers as the independent samples."""
    turns = []
    references = []
    for number in range(CALL_COUNT):
        round_number, speaker_index = divmod(number, len(corpus.speakers))
        index = speaker_index + round_number  # each round has another room and another talker
        speaker, other = (
            corpus.speakers[(speaker_index + x) % len(corpus.speakers)] for x in (0, 3 + 4 * round_number)
        )
        first_turn, second_turn = load_utterances(corpus, index, speaker)
        caller = np.concatenate([first_turn, create_silence(REPLY_SECONDS), second_turn])
        mixture = caller + create_background_talker(corpus, index, other, len(caller), talker_db)
        output = process(add_noise_floor(mixture, index))
        turns += np.split(output, [len(first_turn) + REPLY_SECONDS * SAMPLE_RATE // 2])
        references.append(" ".join((speaker / f"test-{number}.txt").read_text() for number in (1, 2)))
    normalize_text = _load_call_recognizer()[0].tokenizer.normalize
    counts = []
    for reference, texts in zip(references, batched(_transcribe_turns(turns), 2, strict=True), strict=True):
        result = jiwer.process_words(normalize_text(reference), normalize_text(" ".join(texts)))
        error_count = result.substitutions + result.deletions + result.insertions
        counts.append((len(result.references[0]), error_count, result.insertions, result.deletions))
    word_counts, error_counts, insertion_counts, deletion_counts = (
        np.transpose(counts) * 100 / sum(count[0] for count in counts)
    )
    error_rate = error_counts.sum()
    residuals = np.bincount(np.arange(CALL_COUNT) % len(corpus.speakers), error_counts - error_rate * word_counts / 100)
    standard_error = residuals.std(ddof=1) * np.sqrt(len(residuals))
    return [error_rate, standard_error, insertion_counts.sum(), deletion_counts.sum()]


def _print_call_table(corpus: Corpus, systems: dict[str, Process], levels_db: Sequence[float]) -> None:
    print_header("", "The talker, dB", "Word errors, %", "Standard error", "Inserted, %", "Deleted, %")
    for name, process in systems.items():
        for level_db in levels_db:
            print_row(name, level_db, *_score_calls(corpus, process, level_db))


def _run_peer(name: str, audio: Samples) -> Samples:
    return SYSTEMS[name].separate(NO_ENROLLMENT, audio)[0]


def measure_calls(corpus: Corpus) -> None:
    """an unenrolled caller and a background talker, through whisper-tiny"""
    separate = partial(rtsep.separate, sample_rate=SAMPLE_RATE, target=None)
    _print_call_table(corpus, {"rtsep": separate}, (-np.inf, *TALKER_LEVELS_DB))


def measure_untouched_calls(corpus: Corpus) -> None:
    """the same calls, untouched"""
    _print_call_table(corpus, {"Untouched": np.asarray}, (-np.inf, *TALKER_LEVELS_DB))


def measure_peer_calls(corpus: Corpus) -> None:
    """the same calls through the peers that take no enrolment"""
    names = [name for name, system in SYSTEMS.items() if not system.takes_enrollment]
    _print_call_table(corpus, {name: partial(_run_peer, name) for name in names}, TALKER_LEVELS_DB)


PARTS = measure_errors, measure_calls, measure_untouched_calls, measure_peer_calls
