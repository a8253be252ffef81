import base64
import random
import textwrap
import time
import tracemalloc

import pytest

from bash_agent.policy.secret_shapes import MASK, is_secret_name
from bash_agent.policy.secrets import Masker

# Made up here, so that no scanner takes this file for a leak.
NOISE = base64.b64encode(random.Random(1).randbytes(900), b"Qz").decode()
KEY_LINES = textwrap.wrap(base64.b64encode(random.Random(2).randbytes(300)).decode(), 64)
PRIVATE_KEY = ["-----BEGIN RSA " + "PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"]

SECRETS = [
    *[
        ("using {} now", start + NOISE[:40])
        for start in ("sk-", "sk-proj-", "nvapi-", "ghp_", "hf_", "xoxb-")
    ],
    ("id {}", "AKIA" + NOISE[:16].upper()),
    ("cookie {};", f"eyJ{NOISE[:20]}.eyJ{NOISE[20:90]}.{NOISE[90:130]}"),
    ("DB_PASSWORD={}", "hunter2"),
    ("DB_PASSWORD={}", "swordfish"),
    ("DB_PASS={}", "p@ss(w0rd"),
    ("export API_KEY='{}'", "two words"),
    ("app.env:3:STRIPE_KEY={}", "abcdef123456"),
    ("GITHUB_TOKEN={}", "0123456789abcdef0123456789abcdef01234567"),
    ("aws_secret_access_key = {}", NOISE[:20] + "/" + NOISE[20:39]),
    ("  password: {}", "swordfish"),
    ("password={}", "hunter2"),
    ("SESSION_TOKEN={}", NOISE),
    ("spring.datasource.password={}", "swordfish"),
    ('{{"user": "me", "password": "{}"}}', "correct horse"),
    ('{{\\"apiKey\\": \\"{}\\"}}', NOISE[:12]),
    ('PASSWORD = "{}"  # set by hand', "hunter"),
    ("mysql --password={} db", "hunter2"),
    ("postgres://me:{}@db.invalid/x", "hunter2"),
    ("https://a.invalid/?access_token={}&page=2", NOISE[:24]),
    ("Authorization: Bearer {}", NOISE[:12]),
    ("//registry.invalid/:_authToken={}", "0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f"),
]

ORDINARY = """\
commit 9fceb02d0ae598e95dc970b74767f19372d61af8
123e4567-e89b-12d3-a456-426614174000
e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855  file.txt
"integrity": "sha512-Ab3dEf6hIj9kLm2nOp5qRs8tUv1wXy4zAb3dEf6hIj9kLm2nOp5qRs8tUv1wXy4z=="
password = get_password()
password = os.environ["PASSWORD"]
self.password = password
connect(user=user, password=password)
def login(password: str, token: Token | None = None):
password = input("Password: ")
print("Password: " + name + "!")
if password == "":
api_key = settings.api_key
max_tokens=5
MAX_TOKENS=4096
token = tokens[0]
    token: TextGenerationStreamOutputToken
Client(api_key="your-api-key")
return {"api_key": "OPENAI_API_KEY"}
token = "identifier"
sorted(items, key=len)
PASSWORD=$DB_PASSWORD
password: ${{ secrets.PASSWORD }}
API_KEY=
PASSWORD_FILE=/run/secrets/db
PWD=/home/me
OLDPWD=/home
PASS: test_login
task-runner-configuration-for-2024-releases
https://example.invalid:8080/a@b
PasswordAuthentication no
passwd: files systemd
if line == "-----BEGIN PRIVATE KEY-----":
    return parse
第一行 İ
"""


def in_chunks(masker, text, sizes):
    stream, pieces, position = masker.stream(), [], 0
    while position < len(text):
        size = sizes()
        pieces.append(stream.feed(text[position : position + size]))
        position += size
    return "".join(pieces) + stream.flush()


@pytest.mark.parametrize(("template", "secret"), SECRETS)
def test_only_the_secret_is_masked(template, secret):
    masked = Masker().mask(template.format(secret))
    assert masked == template.format(MASK)
    assert Masker().mask(masked) == masked


@pytest.mark.parametrize("line", [*ORDINARY.splitlines(), ORDINARY])
def test_ordinary_text_is_left_alone(line):
    assert Masker().mask(line) == line


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\\n", "\n+", "\nid_rsa:7:", " "])
def test_private_keys(separator):
    masked = Masker().mask(separator.join(PRIVATE_KEY) + "\nafter")
    assert not any(line[:12] in masked or line[-12:] in masked for line in KEY_LINES)
    assert masked.endswith("KEY-----\nafter")
    assert Masker().mask(masked) == masked


def test_known_and_learned_values():
    masker = Masker(["my own key", "", "x"])
    masker.learn(
        {"OPENAI_API_KEY": "plainword", "HOME": "/home/me", "USE_TOKEN": "true", "A_SECRET": "masked"}
    )
    masked = masker.mask("my own key, plainword, x, /home/me, true")
    assert masked == masker.mask(masked) == f"{MASK}, {MASK}, x, /home/me, true"


def test_secret_names():
    secret = "OPENAI_API_KEY GITHUB_TOKEN PGPASSWORD DB_PASS MYSQL_PWD AWS_SECRET_ACCESS_KEY clientSecret"
    plain = "PATH PWD OLDPWD MAX_TOKENS SSH_AUTH_SOCK PASSWORD_FILE PUBLIC_KEY KEYBOARD SSH_ASKPASS MONKEY"
    assert [name for name in f"{secret} {plain}".split() if is_secret_name(name)] == secret.split()


@pytest.mark.parametrize("largest", [1, 7, 100, 5000])
def test_chunks_make_no_difference(largest):
    lines = [template.format(secret) for template, secret in SECRETS]
    text = "\n".join([*lines, *PRIVATE_KEY, ORDINARY, "my own key"])
    masker, generator = Masker(["my own key"]), random.Random(largest)
    assert in_chunks(masker, text, lambda: generator.randint(1, largest)) == masker.mask(text)


def test_secrets_in_an_endless_line():
    generator = random.Random(3)
    text = "".join(
        "é " * generator.randint(1, 30) + f"sk-{NOISE[:40]} PASSWORD=hunter2 " for _ in range(5000)
    )
    masked = in_chunks(Masker(), text, lambda: generator.randint(1, 9000))
    assert masked == text.replace(f"sk-{NOISE[:40]}", MASK).replace("hunter2", MASK)


def test_memory_stays_flat():
    stream, chunk = Masker().stream(), "x" * 65_536
    tracemalloc.start()
    total = sum(len(stream.feed(chunk)) for _ in range(200)) + len(stream.flush())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (total, peak < 2_000_000) == (200 * 65_536, True)


@pytest.mark.parametrize(
    "unit", ["sk-", "-eyJ", "password=", 'token="', "key:", "://a:", "${SECRET:-", "A", " ", PRIVATE_KEY[0]]
)
def test_no_text_makes_it_crawl(unit):
    start = time.process_time()
    Masker().mask(PRIVATE_KEY[0] + unit * (200_000 // len(unit)))
    assert time.process_time() - start < 2
