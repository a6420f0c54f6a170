from tests.matrix import services
from tests.matrix.entries.stdio_proxy import StdioProxy
from tests.proxy.web import Visitor


class ListeningProxy(StdioProxy):
    kinds = (services.NO_CONNECTION, *set(services.MCP_ANSWERS) - {services.KILLED})

    def connect(self):
        visitor = Visitor(self.service.shop.listen(self.service.site.url), token="Bearer ada")
        visitor.tools()
        return visitor

    def ask(self, arguments):
        return self.client.ask("tools/call", name=self.tool, arguments=arguments)
