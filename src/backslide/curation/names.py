"""Take people's names and street addresses out of text. It needs the `names` extra and a spaCy model."""

import re
from collections import Counter

from backslide.errors import InputError

DEFAULT_MODEL = "en_core_web_sm"
_PERSON = ("PERSON", "PER", "PS", "persName")  # as spaCy's models of different languages call it
_CHUNK = 100_000  # characters; spaCy refuses a text of over a million
_WORD = r"[A-ZÀ-Þ][\w'’-]{0,30}"
_STREET = (
    r"(?i:street|st|avenue|ave|road|rd|lane|ln|drive|dr|boulevard|blvd|court|ct|way|place|pl|terrace|square|"
    r"close|crescent|parkway|highway|circle)"
)
# Models find towns, and seldom the number and the street, which are what identifies somebody.
_ADDRESS = re.compile(
    rf"\b(?:\d{{1,6}}[A-Za-z]?,? (?:(?:{_WORD}\.?|\d{{1,3}}(?:st|nd|rd|th)) ){{1,4}}{_STREET}\b"
    r"|\d{1,6}[a-z]? (?:[a-z]{2,20} ){1,2}(?:street|avenue|road|boulevard)\b"
    rf"|(?i:p\.? ?o\.? box) \d{{1,6}}"
    rf"|(?:{_WORD} )?\w{{0,30}}(?:[sS]tra(?:ß|ss)e|[sS]tr\.|weg|gasse|platz|allee|straat) \d{{1,4}}[a-z]?\b"
    rf"|\d{{1,4}},? (?i:rue|avenue|boulevard|chemin) (?:(?:de|du|des|la) ){{0,2}}{_WORD}(?: {_WORD}){{0,3}}"
    rf"|(?:Calle|Avenida|Rua|Via) (?:(?:de|del|la|da|do) ){{0,2}}{_WORD}(?: {_WORD}){{0,3}},? \d{{1,4}})"
    r"(?:\.?,? (?i:apt|apartment|suite|unit|flat|#)\.? ?\d\w{0,4})?"
    rf"(?:\.?(?:,? {_WORD}){{0,4}},? (?:\d{{5}}(?:-\d{{4}})?|[A-Z]{{1,2}}\d[A-Z\d]? \d[A-Z]{{2}})\b)?"
)


class NameMasker:
    """Replaces names with <NAME> and street addresses with <ADDRESS>, and counts them. It misses some."""

    def __init__(self, model: str = DEFAULT_MODEL) -> None:
        try:
            import spacy
        except ImportError:
            raise InputError("Masking names needs spaCy. Install Backslide with its `names` extra.") from None
        try:
            self._find = spacy.load(model, exclude=["parser", "tagger", "lemmatizer", "attribute_ruler"])
        except OSError:
            raise InputError(
                f'The spaCy model "{model}" is not installed. Get it with: python -m spacy download {model}'
            ) from None
        self.counts: Counter[str] = Counter()

    def __call__(self, text: str) -> str:
        text, addresses = _ADDRESS.subn("<ADDRESS>", text)
        self.counts["address"] += addresses
        names = {
            part.strip()
            for start in range(0, len(text), _CHUNK)
            for entity in self._find(text[start : start + _CHUNK + 100]).ents
            if entity.label_ in _PERSON
            for part in re.split(r"<?[A-Z]{2,}>|<[A-Z]*", entity.text)
        }
        # A name that was found once is masked wherever it stands, and so is each word of it.
        words = {word for name in names for word in (name, *name.split()) if len(word) > 1}
        if not words:
            return text
        any_name = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
        text, found = re.subn(rf"(?<![A-Za-z<])(?:{any_name})(?![A-Za-z>])", "<NAME>", text)
        self.counts["name"] += found
        return text
