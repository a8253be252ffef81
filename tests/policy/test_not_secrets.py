import json

import pytest

from bash_agent.config.sources import load
from bash_agent.policy.secret_shapes import MASK
from bash_agent.policy.secrets import Masker, withheld_note, without_keys
from bash_agent.shell.bash import Bash

TOKEN = "q7Zr" + "81mXv0Lp" * 3
SHAPED = "sk-" + TOKEN[::-1]
LABELS = {
    "password": "Passwort|Kennwort|Mot de passe|mot de passe|Contraseña|Hasło|Salasana|Senha|Password:|密码"
    "|パスワード|Пароль|كلمة المرور|पासवर्ड|Mật khẩu|Must be at least 8 characters.|Neues Passwort",
    "confirmPassword": "Passwort bestätigen|Bestätigen|再次输入",
    "forgot_password": "¿Olvidaste tu contraseña?|Forgot it, {name}?",
    "apiKey": "API-Schlüssel|Clé API|API Key",
    "secret": "Geheimnis",
}


def knowing(reveal=(), **variables):
    masker = Masker(reveal=reveal)
    masker.learn(variables)
    return masker


@pytest.mark.parametrize(
    "value", ["postgres", "sunshine", "my-app", "Summer24", "python3", "123456", "wörter"]
)
def test_a_weak_value_is_left_inside_words_and_paths(value):
    text = "#ql.conf /var/lib/#/data ./# #.log old_# lib# #-15 #7 www.#".replace("#", value)
    assert knowing(DB_PASSWORD=value).mask(text) == text


@pytest.mark.parametrize(
    "template",
    ["{}", "It is {}.", "'{}'", "X={}\n", "密码是{}。", "mysql -p{} db", "a\\n{}", "\x1b[1m{}\x1b[m"],
)
def test_a_weak_value_is_masked_on_its_own(template):
    assert knowing(DB_PASSWORD="sunshine").mask(template.format("sunshine")) == template.format(MASK)


@pytest.mark.parametrize(
    "value", [TOKEN, "xKqPzRtw", "$ecret1", "a1b2c3", "correct-horse-battery", "/9j+Qx7/zz"]
)
def test_a_strong_value_is_masked_anywhere(value):
    assert knowing(MY_TOKEN=value).mask(f"/a/x{value}y.txt") == f"/a/x{MASK}y.txt"


def test_a_value_that_is_in_plain_sight_is_not_learned():
    masker = knowing(
        A_PASSWORD="postgres",
        JENKINS_PASSWORD="jenkins",
        DB_USER="webshop",
        DB_PASSWORD="webshop",
        API_KEY="your-api-key-here",
        SIGNING_KEY="/etc/app/signing",
    )
    text = "postgres jenkins webshop your-api-key-here /etc/app/signing"
    assert masker.mask(text) == text


@pytest.mark.parametrize(
    ("name", "label"), [(name, label) for name, labels in LABELS.items() for label in labels.split("|")]
)
def test_translations_are_unchanged(name, label):
    forms = [
        f'"{name}": "{label}",',
        f"  {name}: {label}\r",
        f"login.{name}={label}",
        f"'{name}' => '{label}'",
    ]
    text = "\n".join([*forms, json.dumps({name: label})])
    assert Masker().mask(text) == text


@pytest.mark.parametrize(
    "line",
    [
        "DB_PASSWORD=changeme",
        'password = "CHANGE_ME"',
        '"password": "********"',
        'secret: "[REDACTED]"',
        "API_KEY=put-your-key-here",
        "GITHUB_TOKEN=ghp_" + "x" * 36,
        "postgres://user:password@localhost/db",
        "Authorization: Bearer YOUR_ACCESS_TOKEN",
    ],
)
def test_placeholders_are_unchanged(line):
    assert Masker().mask(line) == line


@pytest.mark.parametrize(
    "value", ["Swordfish", "Passwort1!", "MyPassword", "Grüße", "пароль123", "Blue Horse Staple", "my-secret"]
)
@pytest.mark.parametrize("template", ['"password": "{}"', "DB_PASSWORD='{}'", "client_secret = '{}'"])
def test_passwords_that_resemble_words_stay_masked(template, value):
    assert Masker().mask(template.format(value)) == template.format(MASK)


@pytest.mark.parametrize(
    ("name", "value"),
    [("resetToken", "AbCdEfGhIjKlMnOpQr"), ("confirm_password", "swordfish"), ("apiKey", "QxZrTpLmWv")],
)
def test_a_secret_of_letters_alone_is_no_label(name, value):
    assert Masker().mask(json.dumps({name: value})) == json.dumps({name: MASK})


def test_a_revealed_value_is_never_masked_and_reveals_no_other():
    url = "postgres://me:hunter2@db.invalid/x"
    masker = Masker([SHAPED], reveal=["OPENAI_API_KEY", "URL"])
    masker.learn({"OPENAI_API_KEY": SHAPED, "URL": url, "MY_TOKEN": TOKEN})
    masker.learn({"URL": TOKEN})
    text = f"OPENAI_API_KEY={SHAPED}\n{url}\n"
    assert masker.mask(f"{text}{TOKEN} {SHAPED}9") == f"{text}{MASK} {MASK}"


def test_the_note_names_what_one_command_had_masked(work):
    masker = knowing(MY_TOKEN=TOKEN, OTHER_TOKEN=TOKEN[::-1])

    def note(cmd):
        masks = masker.noting()
        bash.run(cmd, masks=masks)
        return masks.for_model()

    with Bash() as bash:
        named, shaped = note(f"seq 9999; echo TOKEN={TOKEN} >&2"), note("echo password=hunter2")
        assert note("echo plain") is None
    assert "the value of MY_TOKEN (--reveal MY_TOKEN" in named and "intact" in named
    assert "looks like a secret" in shaped and "MY_TOKEN" not in shaped and "--reveal" in shaped
    assert masker.mask(named + shaped) == named + shaped


def test_keys_are_withheld_unless_revealed():
    environment = {"OPENAI_API_KEY": "a", "NVIDIA_API_KEY": "b", "COPY": TOKEN, "LEVEL": "a"}
    kept, withheld = without_keys(environment, {"a", TOKEN}, ["NVIDIA_API_KEY"])
    assert (kept, withheld) == ({"NVIDIA_API_KEY": "b", "LEVEL": "a"}, ["COPY", "OPENAI_API_KEY"])
    assert "--reveal OPENAI_API_KEY " in withheld_note(withheld, "./run", "KeyError: 'OPENAI_API_KEY'")
    assert withheld_note(withheld, "cat COPYING; echo $AZURE_OPENAI_API_KEY") is None


def test_a_dotenv_cannot_reveal(work):
    (work / ".env").write_text("BASH_AGENT_REVEAL=OPENAI_API_KEY\n")
    loaded = load({"reveal": ["MINE"]}, None)
    assert loaded.settings.reveal == ["MINE"] and "BASH_AGENT_REVEAL" in loaded.notices[0]
