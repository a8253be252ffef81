import csv
import io
import random
import string

import pytest

from bash_agent.policy.secret_shapes import MASK
from bash_agent.policy.secrets import Masker

# What is between « and » is masked, and nothing else.
TABLES = [
    "\ufeffAccess key ID,Secret access key\r\nsomeone,«wJalr/K7+bPxRfiCY»\r\n",
    "User name,Password,Console sign-in URL\nbob,«sunshine»,https://a.invalid/console\n",
    "name,url,username,password,note\na.invalid,https://a.invalid/,bob,«correct horse»\nb,c,d,«$ecret»,hi\n",
    '"url","username","password","timePasswordChanged"\n"https://a.invalid","bob","«a,""b"" c»","1700000000"',
    'n,notes,login_password,login_totp\na,"one\n\n\n\ntwo, three",«sunshine»,«JBSWY3DP»\nb,,«moonshine»,\n',
    'name,password\na,"«one two»\n«three»"\nb,«four»\n',
    'name\tnote\tpassword\na\t"stray\t«sunshine»\nb\tc\t«moonshine»\n',
    "name,Cost in $,user,password\na,1,bob,«sunshine»\n",
    "name,url,user,password,note\nsite,host,user,«hunter2»\n",
    "| **User** | **Password** |\n|---|---|\n| bob | «sunshine» |\n",
    "Benutzer;Passwort\nbob;«sonne,mond»\n",
    "用户,密码\nbob,«sunshine»\n",
    "name,password,\nbob,«sunshine»,\n",
    ",user,password\n0,bob,«sunshine»\n",
    "user,password\nbob,«my_password»\nadmin,«Secret123»\n\neve,«123456»\njoe,\nann,NULL\n",
    "user,url,password\nuser,site,«top secret»\nbob,x,«sunshine»\n",
    "name, url, username, password\na, b, bob, «hunter2»\n",
    "==> a.csv <==\nuser,password\nbob,«sunshine»\n\n==> b.csv <==\nfruit,colour\napple,green\n",
    "user,password\nbob,«sunshine»\nid,name\n1,apple\npassword,email\n«moonshine»,eve@a.invalid\n",
    "fruit,colour\napple,green\nuser,password\nbob,«sunshine»\n",
    "user,password\nbob,«sunshine»\nThat is all\nHello, world\n",
    "a.csv:password,user\na.csv:«sunshine»,bob\nb.csv:apple,green\n",
    "a.csv:1:password,user\na.csv-2-«sunshine»,bob\n",
    "M-oM-;M-?user,password^M$\nbob,«sunshine^M$»\n",
    "@@ -1,2 +1,2 @@\n password,user\n-«sunshine»,bob\n+«moonshine»,bob\n",
    " id | password | token_count\n----+----------+------------\n  1 | «sunshine» | 12345678\n(1 row)\n",
    "id|password|role\n1|«sunshine»|admin\n2|«sun|shine»|user\n",
    "+----+----------+\n| id | password |\n+----+----------+\n|  1 | «sunshine» |\n+----+----------+\n",
    "| Service | API key |\n|:--|--:|\n| mail | «abcdefgh» |\n\nSome words.\n",
    "┌────┬──────────┐\n│ id │ password │\n├────┼──────────┤\n│ 1  │ «sunshine» │\n└────┴──────────┘\n",
    "name  username  password  role\na     bob       «sun shine»  x\nb               «moonshine»  y\n",
    "password\n«hunter2xyz»\n«Tr0ub4dor&3»\n",
    "-[ RECORD 1 ]--\nid       | 1\npassword | «hunter2xyz»\nhost     | db\n",
    "id,token\n1,«9f8e7d6c5b4a3210»\n2,walking\n",
]
HARMLESS = [
    "id,token_count,password_changed_at,has_password,primary_key\n1,12345678,2024-01-01T10:00,true,a1b2c3d4e5\n",
    "test,pass,fail\nlogin,120,3\n",
    "user,password\nbob,changeme\neve,${EVE}\njoe,********\n",
    "id,title,state\n7,Reset password,open\n8,Slow start,closed\n",
    "def connect(\n    host, user, password,\n    port, timeout, retries,\n):\n",
    'FIELDS = [\n    "name", "password",\n    "email", "created",\n]\n',
    "from keys import (\n    Ed448PrivateKey,\n    Ed448PublicKey,\n)\n",
    "SELECT id, name, password\nFROM users, roles, grants\n",
    "from auth import user, password\nfrom os import path, environ\n",
    "user, password = pair\nhost, port = address\n",
    "cat notes | grep password\ncat other | sort\n",
    "| Option | Type |\n|---|---|\n| password | string |\n| oauth2_client | string |\n",
    "| Secret | Use |\n|---|---|\n| DEPLOY_TOKEN | Releases |\n",
    " Column | Type\n--------+------\n password | varchar(255)\n email | text\n",
    "Password\n--------\nChoose a long one.\n",
    "password\nreport2024.pdf\n",
    "type User struct {\n\tName      string\n\tPassword  string\n\tCreated   time.Time\n}\n",
]


@pytest.mark.parametrize("table", [*TABLES, *HARMLESS])
def test_only_the_secret_cells_are_masked(table):
    parts = table.replace("»", "«").split("«")
    masked = Masker().mask("".join(parts))
    assert masked == MASK.join(parts[::2])
    assert Masker().mask(masked) == masked


def written(rows, rng):
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    ending = rng.choice(["\n", "\r\n"])
    csv.writer(text, delimiter=rng.choice(",;\t"), quoting=quoting, lineterminator=ending).writerows(rows)
    lines = (rng.choice(["", "\ufeff"]) + text.getvalue()).splitlines(keepends=True)
    prefix = rng.choice(["", "", "{:6}\t", "{}:", "my-keys.csv:", "./a b/keys.csv:{}:", "+"])
    return "".join(prefix.format(number) + line for number, line in enumerate(lines, 1))


def drawn(rows, rng):
    left, bar, right = rng.choice([("| ", " | ", " |"), (" ", " | ", ""), ("", "|", "")])
    rule = [["---"] * len(rows[0])] if left else []
    return "".join(f"{left}{bar.join(row)}{right}\n" for row in [rows[0], *rule, *rows[1:]])


@pytest.mark.parametrize("seed", range(4))
def test_any_table_loses_its_secrets_and_nothing_else_however_it_arrives(seed):
    rng = random.Random(seed)

    def word(start, more):
        return start + "".join(rng.choices(string.ascii_letters + string.digits + more, k=8)) + "z"

    for _ in range(100):
        text, secrets, others = "", [], []
        for _ in range(rng.randint(1, 3)):
            write, odd = rng.choice([(written, ',;\t"|!$ ' * 2), (drawn, ",;!$")])
            header = rng.sample(["name", "url", "token_count", "password_changed_at", "Size (kB)"], 2)
            name = rng.choice(["password", "Secret access key", "api_key", "clientSecret", "DB_PASS"])
            header.insert(column := rng.randint(0, 2), name)
            rows = [[word(f"v{len(text)}", "") for _ in header] for _ in range(rng.randint(1, 4))]
            for row in rows:
                secrets.append(mark := word("s", ""))
                row[column] = word(mark, odd) + mark
                others += row[:column] + row[column + 1 :]
            text += "\n==> file <==\n" + write([header, *rows], rng)
        masked = Masker().mask(text)
        assert not any(secret in masked for secret in secrets), masked
        assert all(other in masked for other in others) and masked.count(MASK) == len(secrets), masked
        stream, size = Masker().stream(), rng.randint(1, 80)
        pieces = [stream.feed(text[at : at + size]) for at in range(0, len(text), size)]
        assert "".join(pieces) + stream.flush() == masked


def test_a_key_that_follows_its_id_needs_no_header():
    line = "AKIA" + "Q" * 16 + "," + "aB3/" * 10
    assert Masker().mask(line) == f"{MASK},{MASK}"
