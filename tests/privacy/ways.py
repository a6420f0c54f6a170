"""Ordinary ways to pass a credential. Each takes the secret, and gives a call's arguments."""

import json
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx
import pydantic
from requests.auth import HTTPBasicAuth


@dataclass
class ServiceAuth:
    name: str
    value: str


RENEWABLE = {
    "name": lambda s: {"api_key": s},
    "vendor's token": lambda s: {"github_token": s},
    "token that signs in": lambda s: {"token": f"ghs_{s}"},
    "header": lambda s: {"headers": {"x-functions-key": s}},
    "pairs": lambda s: {"headers": [["Authorization", f"Bearer {s}"], ["Accept", "*/*"]]},
    "labelled": lambda s: {"headers": [{"name": "X-Api-Key", "value": s}]},
    "header text": lambda s: {"headers": f"Accept: */*\r\nX-Api-Key: {s}\r\n"},
    "cookie": lambda s: {"headers": [f"Cookie: theme=dark; sid={s}"]},
    "auth header": lambda s: {"auth_header": f"Bearer {s}"},
    "auth pair": lambda s: {"basic_auth": ["ada", s]},
    "url": lambda s: {"target": f"postgresql://ada:{s}@host/db"},
    "url with @": lambda s: {"url": f"smtp://ada@corp.example:p@{s}@host"},
    "url user": lambda s: {"url": f"https://ghp_{s}@host/o/r.git"},
    "query": lambda s: {"url": f"https://host/x?a=1&api_key={s}&b=2"},
    "command": lambda s: {"command": f"git push https://ada:{s}@host/x.git"},
    "curl": lambda s: {"command": f"curl -H 'Authorization: Token {s}' https://host"},
    "argv": lambda s: {"argv": ["deploy", "--api-key", s, "--now"]},
    "argv url": lambda s: {"argv": ["pg_dump", f"--dbname=postgresql://ada:{s}@host/db"]},
    "env list": lambda s: {"env": [f"OPENAI_API_KEY={s}"]},
    "env": lambda s: {"env": {"STRIPE_KEY": s}},
}
COMPARED = {
    "token": lambda s: {"token": s},
    "card": lambda s: {"card_token": s},
    "password": lambda s: {"user": {"password": s}},
    "env pass": lambda s: {"env": {"DB_PASS": s}},
    "env pwd": lambda s: {"env": {"MYSQL_PWD": s}},
    "env key": lambda s: {"env": {"MAILGUN_KEY": s}},
    "dsn": lambda s: {"connect": f"host=db user=ada password={s} port=5432"},
    "odbc": lambda s: {"connect": f"Server=db;Uid=ada;Pwd={s};"},
    "json": lambda s: {"body": json.dumps({"user": "ada", "api_key": s})},
    "json twice": lambda s: {"body": json.dumps({"inner": json.dumps({"password": s})})},
    "yaml": lambda s: {"content": f"db:\n  password: {s}\n"},
    "aligned": lambda s: {"content": f'user_name_of_db = "ada"\npassword        =  "{s}"\n'},
    "aligned yaml": lambda s: {"content": f"user_name_of_db: ada\npassword:        {s}\n"},
    "key files": lambda s: {"given": dict.fromkeys(["pkey", "client_key"], s)},
    "xml": lambda s: {"content": f"<password>{s}</password>"},
    "dotenv": lambda s: {"content": f'API_KEY="{s}"'},
    "shape": lambda s: {"value": f"sk-{s}"},
    "bearer": lambda s: {"note": f"Bearer {s}"},
    "pem": lambda s: {"text": f"-----BEGIN PRIVATE KEY-----\n{s}\n-----END PRIVATE KEY-----"},
    "signed url": lambda s: {"url": f"https://host/blob?sv=1&sig={s}"},
    "webhook": lambda s: {"url": f"https://hooks.slack.com/services/T0/B0/{s}"},
    "curl cookies": lambda s: {"command": f"curl -b 'theme=dark; sid={s}' https://host"},
    "curl cookie": lambda s: {"argv": ["curl", "-b", f"sid={s}", "https://host"]},
    "curl user": lambda s: {"argv": ["curl", "-u", f"ada:{s}", "https://host"]},
    "mysql": lambda s: {"command": f"mysql -u ada -p{s} shop"},
    "docker": lambda s: {"argv": ["docker", "login", "-u", "ada", "-p", s]},
    "sql": lambda s: {"query": f"ALTER USER ada WITH PASSWORD '{s}'"},
    "other names": lambda s: {"given": dict.fromkeys(["pw", "pat", "ssh_key", "mfa_code"], s)},
    "other shape": lambda s: {"value": f"shpat_{s}"},
    "function's URL": lambda s: {"url": f"https://host/api/f?code={s}"},
    "URL in a URL": lambda s: {"url": f"https://host/?next=%2Fx%3Ftoken%3D{s}"},
    "Go's DSN": lambda s: {"connect": f"ada:{s}@tcp(db:3306)/shop"},
    "JDBC": lambda s: {"connect": f"jdbc:oracle:thin:ada/{s}@db:1521/shop"},
    "netrc": lambda s: {"content": f"machine host\n  login ada\n  password {s}\n"},
    "aws": lambda s: {"command": f"aws configure set aws_secret_access_key {s}"},
    "stdin": lambda s: {"command": f"echo {s} | docker login --password-stdin"},
    "chpasswd": lambda s: {"command": f"echo 'ada:{s}' | sudo chpasswd"},
    "sudo": lambda s: {"command": f"printf '%s' \"{s}\" | sudo -S apt update"},
    "here-string": lambda s: {"command": f"gh auth login --with-token <<< {s}"},
    "user and password": lambda s: {"argv": ["cqlsh", "-u", "ada", "-p", s]},
    "npm": lambda s: {"command": f"npm config set //host/:_authToken {s}"},
    "ldap": lambda s: {"command": f"ldapadd -x -D cn=admin -w {s}"},
    "keytool": lambda s: {"command": f"keytool -list -storepass {s}"},
    "MySQL's user": lambda s: {"query": f"ALTER USER a IDENTIFIED WITH sha256_password BY '{s}'"},
    "environ": lambda s: {"code": f'os.environ["API_KEY"] = "{s}"'},
    "typed variable": lambda s: {"code": f'password: str = "{s}"'},
    "browser's script": lambda s: {"code": f"page.getByLabel('Password').fill('{s}')"},
    "pair in code": lambda s: {"code": f'smtp.login("ada", "{s}")'},
    "pod": lambda s: {"content": f"- name: DB_PASSWORD\n  value: {s}\n"},
    "HTML": lambda s: {"content": f'<input type="password" value="{s}">'},
    "Markdown": lambda s: {"text": f"**Password:** {s}"},
    "described field": lambda s: {"fill": {"element": "Password textbox", "text": s}},
    "selected field": lambda s: {"fill": {"selector": "input[type=password]", "value": s}},
    "setting": lambda s: {"set": {"key": "db.password", "value": s}},
    "short name": lambda s: {"dbPass": s},
    "sentence": lambda s: {"text": f"Your password is {s}."},
    "browser's cookie": lambda s: {"state": [{"name": "sid", "value": s, "httpOnly": True}]},
    "form": lambda s: {"fill": {"selector": "#password", "text": s}},
    "stack": lambda s: {"given": [{"ParameterKey": "DbPassword", "ParameterValue": s}]},
    "key": lambda s: {"key": s},
    "key of a query": lambda s: {"params": {"key": s, "q": "Oslo"}},
    "keys": lambda s: {"keys": ["first", s]},
    "vague names": lambda s: {"given": dict.fromkeys(["tok", "session_id", "sessionid"], s)},
    "signature": lambda s: {"headers": {"X-Hub-Signature-256": f"sha256={s}"}},
    "unknown header": lambda s: {"headers": {"honeycomb-team": s}},
    "unknown header in text": lambda s: {"command": f"curl -H 'Fastly-Key: {s}' https://host"},
    "header of three": lambda s: {"headers": [["Authorization", s, True]]},
    "labelled session": lambda s: {"set": {"value": s, "name": "sessionid"}},
    "option": lambda s: {"argv": ["unseal", "--key", s]},
    "login": lambda s: {"login": ["ada", s]},
    "Vault's token": lambda s: {"value": f"hvs.{s}"},
    "key in a path": lambda s: {"url": f"https://host/trigger/with/key/{s}"},
    "pgpass": lambda s: {"content": f"db:5432:shop:ada:{s}"},
}
AS_JSON = RENEWABLE | COMPARED
RENEWABLE |= {
    "byte pairs": lambda s: {"headers": [(b"authorization", s.encode())]},
    "httpx headers": lambda s: {"headers": httpx.Headers({"Authorization": s})},
    "auth object": lambda s: {"sign": HTTPBasicAuth("ada", s)},
    "SecretStr key": lambda s: {"api_key": pydantic.SecretStr(s)},
}
COMPARED |= {
    "SecretStr": lambda s: {"value": pydantic.SecretStr(s)},
    "auth record": lambda s: {"sign": ServiceAuth("ada", s)},
    "cookie jar": lambda s: {"jar": httpx.Cookies({"sid": s})},
    "bytearray": lambda s: {"data": bytearray(f"user=Zoë&password={s}".encode())},
    "split URL": lambda s: {"target": urlsplit(f"https://ada:{s}@host/")},
    "key in bytes": lambda s: {"key": s.encode()},
    "bytes": lambda s: {"data": f"user=ada&password={s}".encode()},
}
