"""A parameter expansion names a secret, and holds one only as a literal default."""

import subprocess

import pytest

from bash_agent.policy.secret_shapes import MASK
from bash_agent.policy.secrets import Masker

PLACES = [
    "SECRET={}",
    'export API_KEY="{}"',
    "  password: {}",
    "echo {} done",
    "pg://u:{}@db/x",
    "pg://{}:$P@db/x",
]
NO_LITERAL = [
    "${SECRET:?missing from the environment}",
    "${SECRET?missing}",
    "${SECRET:?}",
    '${DB_PASSWORD:?"set DB_PASSWORD=something in .env"}',
    "${SECRET:-}",
    "${SECRET:=$OTHER}",
    '${SECRET:-"$OTHER"}',
    "${SECRET:-${DB_PASSWORD:?unset1234}}",
    "${SECRET:-$(cat file)}",
    "${SECRET:-`cat file`}",
    "${SECRET:-changeme}",
    "${SECRET:-/run/secrets/db}",
    "${SECRET:+present}",
    "${SECRET:+--password=$SECRET}",
    "${SECRET+x}",
    "${password-file}",
    "${SECRET:0:4}",
    "${SECRET: -4}",
    "${SECRET:start:length}",
    "${SECRET:12}",
    "${#SECRET}",
    "${!SECRET}",
    "${SECRET#prefix1}",
    "${SECRET%%.*}",
    "${SECRET//a/b}",
    "${SECRET^^}",
    "${SECRET@Q}",
    "${SECRET[0]}",
    "${1:?usage}",
    "${@: -1}",
    "$1",
    "$FIRST$SECOND",
    "${FIRST}${SECOND}",
    "\\${SECRET:?missing1}",
    "$${SECRET:?missing1}",
]
WITH_LITERAL = [
    "${DB_PASSWORD:-%s}",
    "${DB_PASSWORD-%s}",
    "${DB_PASSWORD:=%s}",
    "${DB_PASSWORD=%s}",
    "${DB_PASSWORD:-'%s'}",
    "${DB_PASSWORD:-${OTHER:-%s}}",
    "${db.password:%s}",
]


@pytest.mark.parametrize("expansion", NO_LITERAL)
def test_it_stays(expansion):
    lines = [place.format(expansion) for place in PLACES]
    subprocess.run(["bash", "-n", "-c", lines[0]], check=True)
    assert [Masker().mask(line) for line in lines] == lines


@pytest.mark.parametrize("expansion", WITH_LITERAL)
@pytest.mark.parametrize("secret", ["hunter2xyz", "swordfish", "p@ss:w0rd"])
def test_a_literal_default_is_masked(expansion, secret):
    for place in PLACES:
        masked = Masker().mask(place.format(expansion % secret))
        assert masked == Masker().mask(masked) == place.format(expansion % MASK)


@pytest.mark.parametrize(
    "line",
    [
        "PASSWORD=${1:-%s}",
        'password: "${X:-%s}"',
        "pg://u:${X:-%s}@db",
        "pg://${U:-me}:%s@db",
        "A=${B:?} PASSWORD=%s",
    ],
)
def test_so_is_one_that_stands_where_a_secret_does(line):
    assert Masker().mask(line % "hunter2xyz") == line % MASK
