"""Both ends of a notice."""

from datetime import UTC, datetime
from typing import assert_type

from lameduck.notices import Authority, Receiver, send

security = Authority.create("security", "security.key")
notice = security.sign("revoke", "crm.write", audience="agents", at=datetime.now(UTC))
assert_type(notice, str)
assert_type(Receiver().receive(notice), bool)
send(notice, "http://127.0.0.1:8470/notices")
