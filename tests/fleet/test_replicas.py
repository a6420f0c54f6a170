"""Two replicas of the HTTP proxy on one Postgres."""

from concurrent.futures import ThreadPoolExecutor

from tests.proxy.conftest import shop, site  # noqa: F401
from tests.proxy.harness import code, until, words
from tests.proxy.web import Visitor


def test_replicas_keep_one_journal_through_a_crash_and_a_kill(server, shop, site):  # noqa: F811
    url = server.new_store()
    replicas = [shop.listen("--store", url, site.url) for _ in range(2)]

    def send(number, **do):
        return Visitor(replicas[number % 2], token="ada").call("send", n=number // 2, do=do)

    with ThreadPoolExecutor(6) as pool:
        assert code(send(0, silent=True)) == "OUTCOME_UNKNOWN"
        answers = pool.map(send, [2 * n + n % 2 for n in range(200, 260)])
        until(lambda: len(shop.calls("send")) > 20)
        server.restart(crash=True)
        assert {words(answer) for answer in answers} == {"done"}
        assert code(send(1, silent=True)) == "OUTCOME_UNKNOWN"
        assert len(shop.calls("send")) == 61

        pool.submit(send, 100, until="released")
        until(lambda: len(shop.calls("send")) == 62)
        shop.processes[0].kill()
        shop.processes[0].wait()
        shop.release("released")
    assert words(send(201)) == "done"
    assert code(send(101, until="released")) == "OUTCOME_UNKNOWN"
    assert len(shop.calls("send")) == 63
    shop.lameduck("verify", "--store", url)
