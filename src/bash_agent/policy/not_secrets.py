"""Values that stand where a secret could, and are none: placeholders, and the labels of a login form."""

import re

from bash_agent.policy.allowlist import names

_GENERIC = names("""
    password passwd pass pwd secret token key apikey none null empty unused disabled enabled default required
    dummy masked hidden
""")
_ASKS_TO_BE_REPLACED = names(
    "your here change changeme changeit changethis replace replaceme insert placeholder todo fixme redacted"
)
_FILLER = _GENERIC | _ASKS_TO_BE_REPLACED | names("me this it with a the my api access goes put please sk")
_CROSSED_OUT = re.compile(r"(?:[A-Za-z]{1,10}[-_]){0,2}(?:[xX]{3}[xX-]*|[*•]{3,})")

# What forms call a password or a secret, in languages that are written in Latin letters.
_FIELD_NAMES = re.compile(
    r"""(?ix) pass(?:word|wort|ord|phrase|code) | kennwort | wa[cg]h?twoord | mot\ de\ passe | contraseña
    | contrasenya | contrasinal | clave | senha | palavra[-\ ](?:passe|chave) | parol[aăe]? | hasło | heslo
    | [gl](?:eslo|ozinka) | jelszó | lösenord | adgangskode | kodeord | lykilorð | salasana | parool
    | slaptažodis | [şș]ifr[eə] | fjalëkalimi? | pasahitza | cyfrinair | pasfhocal | pasvorto | nenosiri
    | (?:kata\ )?sandi | kata\ laluan | mật\ khẩu | s[ei][cg]re[td]o? | geheim(?:nis)? | sekret | hemlighet"""
)
_LABEL_WORDS = names("""
    show hide forgot forgotten change reset enter confirm repeat retype invalid incorrect wrong missing weak
    label title hint placeholder error msg message
""")
# Letters of any script, with punctuation, whole numbers and {slots}; no digit or symbol inside a word.
_PROSE = re.compile(
    r"(?>[^\x00-\x40\[-`{-\x7f]|[ ,.:'()/-]|[!?*](?!\w)|%?\{+\w+\}+|%[sd]"
    r"|(?<![!-\u052f])[0-9]{1,3}(?=[^!-\u052f]))++"
)
_JUMBLED = re.compile(r"[a-z][A-Z]")
_LAST_LATIN = "\u024f"


def is_placeholder(value: str) -> bool:
    """Such as `changeme`, `your-key-here` or `xxxx`."""
    words = re.split(r"[-_ ]+", value.lower().strip("[]<>_!"))
    if len(words) == 1 and words[0] in _GENERIC:
        return True
    asks = _FILLER.issuperset(words) and not _ASKS_TO_BE_REPLACED.isdisjoint(words)
    return asks or bool(_CROSSED_OUT.fullmatch(value))


def is_field_name(text: str) -> bool:
    return bool(_FIELD_NAMES.fullmatch(text.rstrip(" :*")))


def is_label(name_words: list[str], text: str) -> bool:
    """Whether `text`, assigned to a name of these words, is what a translation file would hold there."""
    if not _PROSE.fullmatch(text) or not (letters := re.sub(r"[\W\d]", "", text)):
        return False
    if is_field_name(text) or letters[0] > _LAST_LATIN:
        return True
    first, *others = text.split()
    if _JUMBLED.search(first) or not letters[0].isupper():
        return False
    if name_words[-1] == "password" and not _LABEL_WORDS.isdisjoint(name_words):
        return True
    if name_words[-1] == "key":  # People choose passwords that are words, but a key is generated.
        return len(first) < 16 or bool(others)
    is_sentence = any(word[0].islower() for word in others) and name_words[-1] != "passphrase"
    return is_sentence or (bool(others) and bool(_FIELD_NAMES.search(text)))
