"""Where secrets are in a text: tokens by their shape, values by their name, and private keys.

Every pattern starts with a literal, which `re` finds at memory speed, and every repeat is bounded.
"""

import re
from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import cache, lru_cache

from bash_agent.policy.allowlist import names

Span = tuple[int, int]

MASK = "[masked-secret]"
REACH = 16_384
"""The most bytes that a secret can span, together with the name or header that identifies it."""

_TOKENS = (
    ("sk-", r"(?=[\w-]{0,200}[\dA-Z])[\w-]{20,400}+"),  # OpenAI, Anthropic, OpenRouter
    ("nvapi-", r"[\w-]{16,400}+"),
    ("gh", r"[pousr]_[A-Za-z\d]{20,255}+"),
    ("github_pat_", r"\w{20,255}+"),
    ("glpat-", r"[\w-]{20,255}+"),
    ("hf_", r"[A-Za-z\d]{30,255}+"),
    ("gsk_", r"[A-Za-z\d]{30,255}+"),
    ("npm_", r"[A-Za-z\d]{30,255}+"),
    ("pypi-", r"AgE[\w-]{30,1000}+"),
    ("xox", r"[abeprs]-[\w-]{10,255}+"),  # Slack
    ("sk_", r"(?:live|test)_[A-Za-z\d]{16,255}+"),  # Stripe
    ("rk_live_", r"[A-Za-z\d]{16,255}+"),
    ("A", r"(?:[KS]IA[A-Z\d]{16}\b|Iza[\w-]{35}|GE-SECRET-KEY-1[A-Z\d]{58})"),  # AWS, Google, age
    ("ya29.", r"[\w-]{20,2000}+"),
    ("SG.", r"[\w-]{20,30}+\.[\w-]{40,50}+"),
    ("eyJ", r"[\w-]{8,1000}+\.eyJ[\w-]{8,8000}+\.[\w-]{0,2000}+"),  # JSON web tokens
)
_URL_USER = r"(?>\$\{[^}\n]{0,100}+\}|[^\s:/@]){0,100}+:"
# These are matched against lowered text; group 1 is the secret.
_IN_CONTEXT = (
    ("://", _URL_USER + r"(?![$<{%*]|\\\$)([^\s/@]{1,200}+)@"),
    ("authorization", r"[\"']?: ?[\"']?(?:bearer|basic|token) ([\w.~+/=-]{8,4000}+)"),
    ("akia", r"[a-z\d]{16}[\"',;| \t]{1,9}+([a-z\d/+]{40})(?![a-z\d/+])"),  # a row of an AWS key file
    ("bearer ", r"(?=[a-z._-]{0,100}+\d)([\w.~+/=-]{20,4000}+)"),
)
NAME_ENDINGS = ("pass", "pwd", "secret", "token", "key", "credential", "auth")
_AFTER_ENDING = r"(?:word|wd|phrase|_base|s)?(?:_?\d{1,2})?(?=\\?[\"']?\]?[ \t]{0,40}+[:=]|-)"

_PASSWORD_WORDS = names("password passwd passphrase pgpassword secret sshpass")
_TOKEN_WORDS = names("token apikey authtoken credential credentials auth pass")
_KEY_KINDS = names("api secret access private auth encryption signing license master account")
_HARMLESS_KEYS = names("public pub primary foreign sort cache partition gpg")
CODE_WORDS = re.compile(
    rb"(?i:none|null|nil|true|false|undefined|yes|no|on|off|str|string|bytes|int|bool|boolean|any|text|value"
    rb"|required|optional|await|new|lambda|not|self|input|result|\*+|x+|\.+)"
)
_VALUE = re.compile(
    rb"""\\?["']?\]?(?P<sign>[ \t]*+(?::=|=>|:[ ]?str[ ]?=|[:=])[ \t]{0,40}+)(?![=:])"""
    rb"""(?:\\"(?P<escaped>[^"\\\n]{1,4000}+)\\"|"(?P<double>(?>[^"\\\n]|\\.){0,4000}+)"|"""
    rb"""'(?P<single>[^'\n]{0,4000}+)'|(?P<bare>[^\s"'`]{1,200}+))"""
)
_REST_OF_VALUE = re.compile(rb"""[^\s"'`]{0,4000}+""")
_NAME_BACKWARDS = re.compile(rb"[\w-]*")
_PLACEHOLDER = re.compile(
    rb"(?i:your[-_ ])|.{0,10}\.\.\.$|[A-Z_]+_(?:KEY|TOKEN|SECRET|PASSWORD)$|\([a-z]+,?$|"
    rb"\$[(A-Za-z_]\w*(?:[}: )]|$)|(?:\$(?:[A-Z_]+|[\d@*]))+[;)}]*$|"
    rb"\{.*\}$|<.*>$|%[s(]|[/~.]{1,2}/|/[a-z]+/"
)
_EXPRESSION = re.compile(rb"[!&*(\[{]*[A-Za-z_][\w.]*(?:[(\[<]|->|::)|[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+\W*$")

# A shell's parameter expansion, perhaps escaped as in a here-document or a Compose file.
_EXPANSION = re.compile(rb"[\\$]?\$\{[!#]?(?:[\w.]{1,100}+|[@*])(?:\[[^\]\n]{0,100}+\])?")
_OPENS_EXPANSION = re.compile(rb"\$\{[!#]?[\w.]*\Z")
_IN_ERROR_MESSAGE = re.compile(rb"\$\{\w+:?\?[^}]*\Z")
# After a bare colon a shell has an offset, and Spring a default. Spring's names may hold a dash.
_DEFAULT = re.compile(rb"""(?::[-=]|=|(?<![a-z])-|:(?![?+ (]|\w{1,3}\}|\w+:[-\w $]+\}))["']?""")
_DEFAULT_WORD = re.compile(rb"""[^}"'\n]{1,4000}+""")

KEY_HEADER = re.compile(rb"-----BEGIN [A-Z\d ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
KEY_FOOTER = b"-----END "
_KEY_LINE = re.compile(rb"(?<!\\)(?:[A-Za-z\d+/]{40,}+=*|[A-Za-z\d+/]++=*+(?=\r?$|\\[rn]|[\"']| -))", re.M)


class Strength(IntEnum):
    """How surely a name says that its value is a secret."""

    NONE = 0
    IF_RANDOM = 1
    """Only a value that looks random is one."""
    ALWAYS = 2


def is_secret_name(variable_name: str) -> bool:
    """Whether a variable or setting of this name holds a secret itself, not a path to one or a count."""
    return name_strength(variable_name) is not Strength.NONE


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


@lru_cache(maxsize=1024)
def name_strength(name: str) -> Strength:
    words = words_of(name)
    if words[-2:] == ["key", "base"]:
        words.pop()
    if not words or name in ("PASS", "KEY"):
        return Strength.NONE
    *before, last = words
    if last in _PASSWORD_WORDS or (last in ("pass", "pwd") and before and name.isupper()):
        return Strength.NONE if before[-1:] == ["old"] and last == "pwd" else Strength.ALWAYS
    if last == "key" and before:
        if before[-1] in _KEY_KINDS:
            return Strength.ALWAYS
        return Strength.IF_RANDOM if name.isupper() and before[-1] not in _HARMLESS_KEYS else Strength.NONE
    return Strength.IF_RANDOM if last in _TOKEN_WORDS else Strength.NONE


def find_secrets(data: bytes) -> Iterator[Span]:
    for start, end in _candidates(data):
        if not is_placeholder(data[start:end].decode(errors="replace")):
            yield start, end
    yield from _private_keys(data)


def _candidates(data: bytes) -> Iterator[Span]:
    lowered = data.lower()
    for start, rest in _TOKENS:
        yield from (match.span() for match in _matches(start, rest, data, starts_word=True))
    for start, rest in _IN_CONTEXT:
        yield from (match.span(1) for match in _matches(start, rest, lowered))
    for match in _matches("://", _URL_USER, data):
        if (expansion := _EXPANSION.match(data, match.end())) and (
            span := _default(data, expansion.end(), Strength.ALWAYS)
        ):
            yield span
    for ending in NAME_ENDINGS:
        done = 0
        for match in _matches(ending, _AFTER_ENDING, lowered):
            if match.start() >= done and (span := _assigned_secret(data, match.end())):
                done = span[1]
                yield span


def _matches(start: str, rest: str, data: bytes, *, starts_word: bool = False) -> Iterable[re.Match[bytes]]:
    """A pattern is compiled only if its literal occurs: compiling all takes longer than a short command."""
    at = data.find(start.encode())
    return _compiled(start, rest, starts_word).finditer(data, at) if at >= 0 else ()


@cache
def _compiled(start: str, rest: str, starts_word: bool) -> re.Pattern[bytes]:
    literal = re.escape(start)
    # The lookbehind follows the literal, which must come first to be found quickly.
    boundary = rf"(?<![A-Za-z\d]{literal})" if starts_word else ""
    return re.compile((literal + boundary + rest).encode())


def _assigned_secret(data: bytes, name_end: int) -> Span | None:
    before = data[max(0, name_end - 100) : name_end].rpartition(b"\n")[2]
    backwards = _NAME_BACKWARDS.match(before[::-1])
    name = backwards[0][::-1].decode() if backwards else ""
    if not (strength := name_strength(name)):
        return None
    lead = before[: -len(name)]
    if _OPENS_EXPANSION.search(lead):
        return _default(data, name_end, strength)
    match = _VALUE.match(data, name_end)
    if not match or not match.lastgroup or _IN_ERROR_MESSAGE.search(lead):
        return None
    value, (start, end) = match[match.lastgroup], match.span(match.lastgroup)
    if expansion := _EXPANSION.match(data, start):
        return _default(data, expansion.end(), strength)
    if not value or _PLACEHOLDER.match(value) or value.startswith(MASK.encode()):
        return None
    as_environment = name.isupper() and match["sign"] == b"="
    # Without quotes, a label runs to the end of its line.
    phrase = data[start : start + 200].partition(b"\n")[0] if match.lastgroup == "bare" else value
    text = _unescaped(phrase).strip()
    if is_field_name(text) if as_environment else _is_label(words_of(name), text):
        return None
    if match.lastgroup != "bare":
        plausible = strength is Strength.ALWAYS or looks_random(value) or (as_environment and len(value) >= 8)
        # In code such as `"Password: " + name + "!"`, what lies between the quotes is not a value.
        return (start, end) if plausible and not value.startswith((b" ", b")", b",")) else None

    if lead.endswith((b"?", b"&")):
        value = value.partition(b"&")[0]
    word = value.rstrip(b",;)}]:")
    if not word or CODE_WORDS.fullmatch(word) or word in (b"{", b"[", b"(", b"|", b">", b">-"):
        return None
    if as_environment:
        plausible = (strength is Strength.ALWAYS or len(word) >= 6) and not re.fullmatch(
            rb"[\w.]+[(\[](.*[)\]],?)?", value
        )
        return _bare_span(data, start, value) if plausible else None
    if _EXPRESSION.match(value) and not (
        looks_random(word) and len(word) >= 32 and not re.search(rb"[(\[_]", word)
    ):
        return None
    if strength is Strength.IF_RANDOM or re.search(rb"(?i)pass|secret|key|pwd", word):
        plausible = looks_random(word)
    elif re.fullmatch(rb"[A-Za-z_]+", word):
        # A bare word is a variable in code, and a password only on a line of its own in a settings file.
        alone = word == value and data[end : end + 1] in b"\r\n" and not lead.endswith((b"self.", b"this."))
        plausible = lead.endswith((b"?", b"&", b";")) or (alone and len(word) > 5 and b"_" not in word)
    else:
        plausible = len(word) >= 4
    return _bare_span(data, start, word) if plausible else None


def _default(data: bytes, name_end: int, strength: Strength) -> Span | None:
    """The literal default of the expansion whose name ends there. No other form holds a value."""
    limit = name_end + 300
    operator = _DEFAULT.match(data, name_end)
    while operator and (inner := _EXPANSION.match(data, operator.end(), limit)):
        operator = _DEFAULT.match(data, inner.end())
    if not operator or not (word := _DEFAULT_WORD.match(data, operator.end())):
        return None
    value = word[0]
    if value.startswith((b"`", b"$(", b"${", MASK.encode())) or _PLACEHOLDER.match(value):
        return None
    is_plausible = looks_random(value) or (strength is Strength.ALWAYS and len(value) >= 4)
    return word.span() if is_plausible and not CODE_WORDS.fullmatch(value) else None


def _unescaped(text: bytes) -> str:
    """JSON and Java's properties files may spell a letter by its number."""
    return re.sub(r"\\u([\da-fA-F]{4})", lambda code: chr(int(code[1], 16)), text.decode(errors="replace"))


def _bare_span(data: bytes, start: int, value: bytes) -> Span:
    """A long value is judged by its beginning, and then masked whole."""
    rest = _REST_OF_VALUE.match(data, start) if len(value) >= 200 else None
    return start, rest.end() if rest else start + len(value)


def looks_random(value: bytes) -> bool:
    if len(value) < 8 or b" " in value or re.fullmatch(rb"[A-Za-z]+(?:_[a-z]+)+\d?|[\d.]+", value):
        return False
    # Without digits, only a case that changes far more often than in CamelCase gives it away.
    jumbled = len(value) >= 16 and len(re.findall(rb"[a-z][A-Z]", value)) * 5 > len(value)
    return jumbled or bool(re.search(rb"\d", value))


def _private_keys(data: bytes) -> Iterator[Span]:
    """Only the runs of base64 are taken, since a key's lines may carry numbers, diff signs or escapes."""
    headers = list(KEY_HEADER.finditer(data))
    for index, header in enumerate(headers, 1):
        limit = min(header.end() + REACH, headers[index].start() if index < len(headers) else len(data))
        footer = data.find(KEY_FOOTER, header.end(), limit)
        body = data[header.end() : limit if footer < 0 else footer + 1].replace(b"\\n", b"\n\n")
        started = False
        for match in _KEY_LINE.finditer(body):
            # Code that only mentions the header has no long run after it.
            is_long = match.end() - match.start() >= 40
            if is_long or started:
                yield header.end() + match.start(), header.end() + match.end()
            started = is_long


# Values that stand where a secret could, and are none: placeholders, and the labels of a login form.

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


def _is_label(name_words: list[str], text: str) -> bool:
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
