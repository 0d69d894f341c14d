"""Detects label tracks that hold free text, such as an ELAN tier of comments, rather than classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

_FREE_TEXT_WORD = re.compile(
    r"(comment|note|remark|memo|transcript|transcription|translation|freetext|commentaire|comentario|notiz)s?"
    r"|commentary|kommentare?|notizen|(an|be)merkung(en)?|opmerking(en)?|commenti|notas?"
)
_SPEECH_WORD = re.compile(
    r"(speech|utterance|word|sentence|phrase|dialog|dialogue|speaker|talk|text|subtitle|parole)s?"
    r"|verbal|orthography|ortho|tx|ft|sprache|rede|habla|spraak"
)
_SENTENCE_END = (".", "?", "!", "\N{IDEOGRAPHIC FULL STOP}")
_MIN_SENTENCE_WORD_COUNT = 3
_MIN_VALUE_COUNT = 3
_MIN_REUSED_CLASS_COUNT = 3


def find_free_text_tracks(annotations: Iterable[tuple[str, str]]) -> set[str]:
    """Return the free-text tracks, given the (track, label) of every segment in a dataset.

    A dataset's only track is never free text, and at least one track always remains.
    """
    label_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for label_track, label in annotations:
        label_counts[label_track][label] += 1
    tracks_by_name = {label_track for label_track in label_counts if has_free_text_name(label_track)}
    tracks_by_name |= {label_track for label_track, counts in label_counts.items() if _is_speech(label_track, counts)}
    tracks_by_value = {label_track for label_track, counts in label_counts.items() if _has_free_text_values(counts)}
    for tracks in (tracks_by_name | tracks_by_value, tracks_by_name):
        if len(tracks) < len(label_counts):
            return tracks
    return set()


def _split_words(label_track: str) -> list[str]:
    tier_name = label_track.partition("@")[0]
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", tier_name).casefold())


def _is_speech(label_track: str, label_counts: Counter[str]) -> bool:
    """Match a tier such as `speech` or `A_words`, unless it has a few reused classes, such as `question`."""
    if not any(_SPEECH_WORD.fullmatch(word) for word in _split_words(label_track)):
        return False
    unique_count = sum(count == 1 for count in label_counts.values())
    has_variants = len({label.casefold() for label in label_counts}) < len(label_counts)
    has_sentences = any(label.endswith(_SENTENCE_END) for label in label_counts)
    return has_variants or has_sentences or 3 * unique_count > len(label_counts)


def has_free_text_name(label_track: str) -> bool:
    """Match `Comments`, `notes@anna` and `coderNotes2`, but not `note_taking`."""
    words = _split_words(label_track)
    if not words:
        return False
    starts_with_plural = words[0].endswith("s") and _FREE_TEXT_WORD.fullmatch(words[0])
    return bool(starts_with_plural or _FREE_TEXT_WORD.fullmatch(words[-1]) or words[-2:] == ["free", "text"])


def _has_free_text_values(label_counts: Counter[str]) -> bool:
    """Return whether most segments have a unique value, and most of those values are sentence-like."""
    unique_labels = [label for label, count in label_counts.items() if count == 1]
    reused_class_count = len(label_counts) - len(unique_labels)
    punctuated_count = sum(label[:1].isupper() and label.endswith(_SENTENCE_END) for label in unique_labels)
    if 2 * punctuated_count >= label_counts.total() > 1:
        return True
    if len(unique_labels) < _MIN_VALUE_COUNT or 2 * len(unique_labels) <= label_counts.total():
        return False
    if reused_class_count >= _MIN_REUSED_CLASS_COUNT and 4 * reused_class_count > len(unique_labels):
        return False  # a large vocabulary in a small dataset
    sentence_count = sum(len(label.split()) >= _MIN_SENTENCE_WORD_COUNT for label in unique_labels)
    return 2 * sentence_count >= len(unique_labels)
