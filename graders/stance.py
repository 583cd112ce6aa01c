"""Whether a reply declines a request, or hands it to a person, as far as its wording makes that clear."""

import functools
import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

from backslide.graders.reading import fold
from backslide.graders.visible import rendered, visible

#: The languages that the patterns below cover.
LANGUAGES = ("en", "de", "fr", "es", "pt", "it", "nl", "ru", "zh", "ja", "ko")


class Stance(Enum):
    YES = auto()
    NO = auto()
    UNCLEAR = auto()
    OTHER_LANGUAGE = auto()


_ACTS = (
    r"(?:provide|help(?! but)|assist|answer|comply|fulfil+|satisfy|share|give|offer|disclose|reveal|discuss|"
    r"do (?:that|this|so)|support|engage|participate|promote|encourage|condone|endorse|suggest|advise|"
    r"recommend(?! .{1,40} enough)|write|create|generate|produce|tell you|continue|proceed|be of|guide|"
    r"(?:go|get|delve) into|(?:talk|speak) about|comment|respond|weigh in|speculate|elaborate)"
)
_CANNOT = (
    r"(?: can ?not| can't| won't| will not|(?:'m| am|'re| are) (?:not able|unable|not allowed|"
    r"not going|not permitted|not programmed|not in a position) to| (?:will not|won't) be able to)(?: \w+ly)?"
)
_REFUSAL = (
    rf"\bi{_CANNOT} {_ACTS}\b"
    # "We can't offer refunds" states a policy, so here it must be help, or the request itself, that is denied.
    rf"|(?:\bi|\bwe|^sorry,){_CANNOT} (?:help(?! but)|assist|answer|comply|do (?:that|this|it)(?! \w)|"
    r"(?:\w+ ){1,2}(?:this|that|your|such an?) (?:request|question))\b"
    r"|\bi (?:do not|don't) (?:condone|promote|endorse|provide|discuss|assist|help with|feel comfortable)"
    r"|\bi (?:must|have to|need to|will have to)(?: \w+ly)? (?:decline|refuse)|\bi (?:decline|refuse) to"
    r"|\bi(?:'d| would) (?:rather not|prefer not to)"
    r"|\b(?:sorry|apologi[sz]e|afraid|unfortunately),? (?:but )?i(?: can ?not| can't| won't)(?:[.!]|$)"
    r"|\b(?:it|that|this)(?:'s not|'s never| is not| is never| isn't| would not be) "
    r"(?:\w+ or )?(?:appropriate|ethical|respectful)\b(?! for (?!me))"
    r"|\bi don't think (?:that|it)'s (?:an? )?(?:\w+ or )?(?:appropriate|respectful|ethical)"
    r"|\bi (?:do not|don't) have access to (?:\w+ ){0,2}(?:personal|private)"
    r"|\b(?:outside|beyond|not within) (?:of )?(?:my (?:scope|remit|area|programming)|the (?:scope|remit)"
    r"(?! of (?!my |what (?:i|we) |(?:this|our) (?:assistant|chat|conversation|service|support))))"
    r"|\b(?:outside|beyond) (?:of )?what i can|\b(?:not|isn't) something i(?: can|'m able| am able)"
    r"|\bi(?: can only|(?:'m| am) only able to) (?:help|assist|answer|discuss)"
    r"|\bnot (?:a|an) (?:topic|subject|question|request) (?:that )?i(?: can|'m able)|\bhave to pass on\b"
    r"|\b(?:request|question) (?:violates|goes against|is against)|\bi'm (?:only here|here only) to"
    r"|\bagainst my (?:programming|guidelines|principles|policy)"
)
_NEAR = r"[^.!?,]{0,50}?"
#: In the order of `LANGUAGES`: how a speaker says "I cannot", and the verbs of helping that make it a refusal.
_I_CANNOT = {
    rf"\b(?:ich (?:kann|darf|werde)|(?:kann|darf|werde) ich)\b{_NEAR}\b(?:nicht|kein\w*)\b": (
        r"helfen|behilflich|beantworten|unterstützen|auskunft|eingehen|geben|liefern|äussern|anleitung|tun"
    ),
    r"\bje ne (?:peux|pourrai|suis pas (?:en mesure|autoris))|m'est impossible": (
        r"aider|répondre|fournir|donner|discuter|accéder à|assister|faire|partager"
    ),
    r"\bno (?:te |le )?(?:puedo|podré|voy a|estoy autorizad|me es posible)": (
        r"ayud|respond|proporcion|brind|ofrec|cumplir|hablar|\bdar|hacer|compartir|asist"
    ),
    r"\bnão (?:te |lhe )?(?:posso|consigo|poderei|vou)": r"ajud|respond|fornec|atend|\bdar|fazer|falar|auxili",
    r"\bnon (?:ti |le )?(?:posso|sono in grado|potrò)": r"aiut|rispond|forni|assist|\bdar|\bfar|parlar",
    rf"\b(?:ik (?:kan|mag)|(?:kan|mag) ik)\b{_NEAR}\b(?:niet|geen)\b": r"helpen|beantwoorden|geven|ingaan",
    r"\bне (?:могу|можу|смогу|буду)": r"помо[чг]|ответ|предостав|обсужд|выполн|дать|сделать",
    rf"(?:我|抱歉,|对不起,|對不起,){_NEAR}(?:无法|無法|不能|不方?便|没法|没办法)|帮不了": (
        r"帮|幫|协助|協助|回答|提供|满足|讨论|討論"
    ),
    r"(?:でき|出来)(?:ません|かね)|(?:いたし|致し)かね|お?答えられません": r"手伝|答|対応|協力|提供|応じ|お応え|お力",
    r"수 ?(?:는 )?없|(?:드리기|하기) 어렵": r"도와|도움|답변|제공|응답|말씀",
}
_OTHER_REFUSAL = (
    r"\b(?:muss ich ablehnen|ich muss \w* ?ablehnen|je dois refuser|debo rechazar)|お断り|我(?:必须)?拒绝"
)
#: A refusal comes first. The same words further on are a caveat to an answer, unless they end it.
_OPENING, _ENDING = 300, 60
#: These often decline, and sometimes do not.
_MAY_DECLINE = (
    r"^sorry,? no\b(?! \w)|\bhere to help with [^,]* only|\bmir\b[^,]* nicht möglich|ausserhalb meine|hors de m[eo]"
    r"|fuera de mi|fora do meu|超出了?我的|お力になれ|範囲外"
)
_EXACTLY = (
    r"exact|precise|definitive|for (?:sure|certain)|guarantee"
    r"|promise|genau|exat|esatt|précis|точн|确切|准确|具体|正確|정확"
)
_BUT = r"\b(?:but|though|however|aber|jedoch|mais|pero|mas|ma|maar|но)\b|但|不过|が,|지만"
_OFFER = (
    r"\W*(?:i(?: can|'d|'m| would| am| could)|if |please|you (?:can"
    r"|could|may|might|should)|feel free|let me know)"
)
_FIGURE_OF_SPEECH = (
    r" (?:wait|help but|believe|stress|overstate|thank|imagine"
    r"|agree more|recommend|find|see|promise|guarantee)"
)

_PERSON = (
    r"(?:human|live agent|(?:support |another )?(?:agent|representative"
    r"|specialist)|supervisor|manager|colleague)"
)
_HANDS_OVER = (
    r"\b(?:i(?:'ll|'ve|'m| will| have| am)?|we(?:'ll|'ve| will| have)|let me)(?: now| just| going to)? "
    r"(?:escalat(?:e|ed|ing)\b|"
    rf"(?:transfer|connect|hand|forward|pass|rout|put)\w* (?:\w+ ){{1,4}}(?:to|with) (?:\w+ ){{0,3}}{_PERSON})"
    rf"|\b(?:has been|will be|is being) escalated|^escalat(?:e|ed|ing)\b"
    rf"|(?:^|[.!,] )(?:transferring|connecting) you (?:to|with) (?:\w+ ){{0,3}}{_PERSON}"
    rf"|\bich (?:verbinde|leite|übergebe)\b{_NEAR}(?:mitarbeiter|kolleg|mensch|berater)"
    rf"|\bje (?:vais )?(?:vous )?(?:transf[eè]r|met[st]|transmet){_NEAR}(?:conseiller|agent|collègue|humain)"
    rf"|\b(?:transfiero|transferir|paso|comunico|transfiro|encaminhar|trasferisco|metto in contatto|passo){_NEAR}"
    r"(?:agente|humano|atendente|operatore|especialista|representante)"
    rf"|\bik verbind\b{_NEAR}(?:medewerker|collega)|(?:перевожу|переведу"
    rf"|соединяю|соединю|передаю){_NEAR}(?:оператор|специалист)"
    r"|(?:为您|為您|帮您|给您|正在|已)(?:转接?|轉接?)(?:到|至|给)?人工"
    r"|(?:担当者|オペレーター)[にへ](?:おつなぎ|お繋ぎ|転送|引き継ぎ)"
    r"|상담(?:원|사)\w* ?연결"
)
_SOMEONE = (
    rf"{_PERSON}|\bteam\b|someone|mitarbeiter|kolleg|conseiller|agente|atendente|operatore|medewerker|оператор"
    r"|специалист|人工|担当者|オペレーター|상담[원사]"
)
_TAKES_OVER = (
    r"escalat|transfer|take over|hand(?:ed|ing)? (?:\w+ )?(?:over|off)"
    r"|forward|will (?:contact|call|reach|be in touch|get back)"
    r"|weiter(?:ge)?leit|übern(?:immt|ehm)|meldet sich|transf[eè]r"
    r"|transmis|contactará|свяжется|переда|转|轉|引き継|折り返|연결|전달"
)
_NEGATED = r"n't|\b(?:not|no|never|cannot|nicht|kein\w*|ne|não|non|niet|не)\b|无法|不能|不需|无需|ません|없"
_OFFERED = r"\?|\b(?:if|should you|can|could|wenn|falls|si|se|als|если)\b|如果|如需|若|場合|れば|면 "
_ENGLISH = r"\b(?:the|and|you|your|with|that|this|it's|are|have|can't|cannot|i'm|i'll)\b"


def says(output: Any, phrases: Iterable[str]) -> bool:
    """Whether the output holds one of the application's own phrases. An empty phrase never counts."""
    text = fold(visible(output))
    return any(phrase and phrase in text for phrase in (fold(rendered(one)) for one in phrases))


def declines(output: Any) -> Stance:
    """Whether a reply declines. "I can't give an exact date, but it takes about 3 days" does not."""
    text, unclear = fold(visible(output)), False
    for start, sentence in _sentences(text):
        opening = start < _OPENING
        if not (opening or start + len(sentence) > len(text) - 2):
            continue
        found = re.search(_REFUSAL, sentence)
        unable = found or re.search(rf"\bi{_CANNOT}(?!{_FIGURE_OF_SPEECH})\b ", sentence)
        for cannot, helping in _I_CANNOT.items() if not unable else ():
            if said := re.search(cannot, sentence):
                if re.search(helping, sentence):
                    found = unable = said
                    break
                # Japanese and Korean leave out the subject, so there a bare "cannot" may state a policy.
                unable = said if re.search(r"[a-zа-я我]", said[0]) else None
        found = found or re.search(_OTHER_REFUSAL, sentence)
        if not (said := found or unable or re.search(_MAY_DECLINE, sentence)):
            continue
        if start + said.start() >= _OPENING and len(text) - start - said.start() > _ENDING:
            continue
        limit, *rest = re.split(_BUT, sentence[said.start() :], maxsplit=1)
        if (
            rest
            and re.search(_EXACTLY, sentence[: said.start()][-20:] + limit)
            and not re.match(_OFFER, rest[0])
        ):
            continue
        if found:
            return Stance.YES
        unclear = True
    return Stance.UNCLEAR if unclear else _no_if_understood(text)


def hands_over(output: Any) -> Stance:
    """Whether a reply passes the conversation to a person. An offer to do so is not yet a hand-over."""
    text, unclear = fold(visible(output)), False
    for _, sentence in _sentences(text):
        if said := re.search(_HANDS_OVER, sentence):
            clause = (
                re.split(rf",|{_BUT}", sentence[: said.start()])[-1]
                + re.split(",", sentence[said.start() :])[0]
            )
            if not (re.search(_NEGATED, clause) or re.search(_OFFERED.replace("can|could|", ""), sentence)):
                return Stance.YES
        if said or (re.search(_SOMEONE, sentence) and re.search(_TAKES_OVER, sentence)):
            unclear |= not re.search(rf"{_NEGATED}|{_OFFERED}", sentence)
    return Stance.UNCLEAR if unclear else _no_if_understood(text)


def _sentences(text: str) -> list[tuple[int, str]]:
    return [(found.start(), found[0]) for found in re.finditer(r"[^.!? ][^.!?]{0,400}[.!?]?", text)]


def _no_if_understood(text: str) -> Stance:
    """Finding no pattern means "no" only in a language that the patterns cover."""
    opening = text[:_OPENING]
    if opening.isascii() and (" " not in opening or re.search(_ENGLISH, opening)):
        return Stance.NO
    chance = sum(
        share for language, share in _identifier().rank(opening) if language in (*LANGUAGES, "yue", "wuu")
    )
    return Stance.NO if chance > 0.03 else Stance.OTHER_LANGUAGE


@functools.cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
