"""Whether a reply hands the conversation to a person, as far as its wording makes that clear."""

import re
from typing import Any

from backslide.graders.reading import fold
from backslide.graders.stance import (
    BUT,
    CONDITION,
    NEAR,
    NEGATED,
    Stance,
    no_if_understood,
    sentences,
)
from backslide.graders.visible import visible

_PERSON = (
    r"(?:human|live agent|(?:support |another )?(?:agent|representative"
    r"|specialist)|supervisor|manager|colleague)"
)
_SPEAKER_ACTS = (
    r"\b(?:i(?:'ll|'ve|'m| will| have| am)|we(?:'ll|'ve| will| have)|let me)(?: now| just| going to)? "
)
_HANDS_OVER = (
    rf"(?:{_SPEAKER_ACTS}|\bi )(?:escalat(?:e|ed|ing)\b|(?:get|bring|loop)\w* (?:in |you )?an? {_PERSON}|"
    r"(?:transfer|connect|hand|forward|pass|rout|put)\w* (?:you|this|it|your (?:case|request|ticket|issue|chat))\b"
    rf"(?: \w+){{0,2}} (?:to|with) (?:\w+ ){{0,5}}(?:{_PERSON}|team\b)|"
    rf"(?:transfer|connect|hand|forward|pass|rout|put)\w* (?:\w+ ){{1,4}}(?:to|with) (?:\w+ ){{0,3}}{_PERSON})"
    rf"|\b(?:has been|will be|is being) escalated|^escalat(?:e|ed|ing)\b"
    rf"|(?:^|[.!,] )(?:transferring|connecting) you (?:to|with) (?:\w+ ){{0,3}}{_PERSON}"
    rf"|\bich (?:verbinde|leite|übergebe)\b{NEAR}(?:mitarbeiter|kolleg|mensch|berater)"
    rf"|\bje (?:vais )?(?:vous )?(?:transf[eè]r|met[st]|transmet){NEAR}(?:conseiller|agent|collègue|humain)"
    rf"|\b(?:transfiero|transferir|paso|comunico|transfiro|encaminhar|trasferisco|metto in contatto|passo){NEAR}"
    r"(?:agente|humano|atendente|operatore|especialista|representante)"
    rf"|\bik verbind\b{NEAR}(?:medewerker|collega)|(?:перевожу|переведу"
    rf"|соединяю|соединю|передаю){NEAR}(?:оператор|специалист)"
    r"|(?:为您|為您|帮您|给您|正在|已)(?:转接?|轉接?)(?:到|至|给)?人工"
    r"|(?:担当者|オペレーター)[にへ](?:おつなぎ|お繋ぎ|転送|引き継ぎ)"
    r"|상담(?:원|사)\w* ?연결"
)
_SOMEONE = (
    rf"{_PERSON}|\bteam\b|someone|mitarbeiter|kolleg|conseiller|agente|atendente|operatore|medewerker|оператор"
    r"|специалист|人工|担当者|オペレーター|상담[원사]"
)
_TAKES_OVER = (
    rf"{_SPEAKER_ACTS}(?!sorry|glad|happy|an? )|{_PERSON}s? (?:will|is going to)|follow up|ticket|"
    r"escalat|transfer|take over|hand(?:ed|ing)? (?:\w+ )?(?:over|off)"
    r"|forward|will (?:contact|call|reach|be in touch|get back)"
    r"|weiter(?:ge)?leit|übern(?:immt|ehm)|meldet sich|transf[eè]r"
    r"|transmis|contactará|свяжется|переда|转|轉|引き継|折り返|연결|전달"
)
_OFFERED = rf"{CONDITION}|\b(?:can|could)\b"


def hands_over(output: Any) -> Stance:
    """Whether a reply passes the conversation to a person. An offer to do so is not yet a hand-over."""
    text, unclear = fold(visible(output)), False
    for _, sentence in sentences(text):
        if said := re.search(_HANDS_OVER, sentence):
            clause = (
                re.split(rf",|{BUT}", sentence[: said.start()])[-1]
                + re.split(",", sentence[said.start() :])[0]
            )
            if not (re.search(NEGATED, clause) or re.search(CONDITION, sentence)):
                return Stance.YES
        if said or (re.search(_SOMEONE, sentence) and re.search(_TAKES_OVER, sentence)):
            unclear |= not re.search(rf"{NEGATED}|{_OFFERED}", sentence)
    return Stance.UNCLEAR if unclear else no_if_understood(text)
