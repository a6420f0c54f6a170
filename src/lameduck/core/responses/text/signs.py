"""The words in which errors are commonly put, whoever sends them.

They are sought in text that is in lower case, with codes split into words: `ReadTimeout` and
`read_timeout` are both `read timeout`. Every repetition is bounded, and so is a search.
"""

import re

from lameduck.core.patterns import regex


def _any(*forms: str) -> re.Pattern[str]:
    return regex(rf"\b(?:{'|'.join(forms)})", re.MULTILINE)


_FEW = r"(?:[\w'-]{1,30} ){0,3}"
_IS = r"(?:(?:has|have|had|is|are|was|were|been|be|either|now|already|likely|appears|to) ){0,4}"
# A token is also a parser's, a coin, or a place in a list.
_SECRET = (
    r"(?:(?<!page )(?<!next )(?<!sync )(?<!continuation )(?<!pagination )(?<!csrf )(?<!reset )"
    r"tokens?(?! (?:at|in|near|address|id|count|limit|symbol)\b)"
    r"|(?:x-api|api|access|secret|subscription|license|auth)[ -]?keys?(?: id)?|credentials?|jwt|pat"
    r"|auth|authentication|authori[sz]ation|grant|login|client secret)\b"
)
_WHICH = r"(?:(?:you )?provided |for \S{1,80} |(?:used|included|supplied|in) (?:\w{1,20} ){1,4}?)?"
_SPENT = r"(?:exceeded|reached|exhausted|hit|used up|depleted)"

PASSED_ON = _any(
    # The output of a command or of tests
    r"command (?:failed|exited|timed out)",
    r"exit(?:ed with)?(?: (?:code|status))[:= ]{1,3}-?[1-9]|return ?code\W{1,4}[1-9]",
    r"non-zero exit|std(?:out|err)\W?:",
    r"assertion ?(?:error|failed)|\d{1,6} (?:tests? )?(?:passed|failing)\b|\d{1,6} tests? failed",
    r"^(?:e +)?assert \S{1,80} (?:==|!=|in) ",
    r"^fail(?:ed)? +\S{0,200}(?:test|spec)",
    r"(?<=--- )fail:|test result: failed|tests?: +\d{1,6} failed|npm err|panicked at",
    r"expected:? \d{3}\W{1,3}(?:but |to )?(?:got|was|received|be|equal)\b",
    r"\Atraceback \(most recent",
    # What a browser met on a page
    r"at eval \(|call log:|page\.\w{1,30}:|net::err|evaluation failed",
    r"waiting for (?:selector|locator|element)|navigation timeout",
    # A page that was fetched
    r"(?:fetch|scrap|crawl|download|load|navigat)\w{0,3} (?:to |from |url |page )?<url>",
)
"""The text is not the server's own, so whatever it mentions is content."""

MISTAKE = _any(
    r"validation (?:error|failed)s?\b(?<!lifetime validation failed)(?<!token validation failed)",
    r"invalid (?:input|arguments?|param(?:eter)?s?|value|enum)\b|syntax error|parse error",
    r"(?:unknown|unexpected|unrecognized) (?:field|argument|keyword|parameter|option|key|column)",
    r"no such (?!host)|did not resolve to|already exists|duplicate key|violates \w{1,20} ",
    r"(?<!host )(?<!key )(?<!token )(?<!credentials )(?:not found|does not exist)(?:\W{0,3}$|\. )",
    r"(?:not|n't) find (?:an? |the )?(?:exact )?match|to replace (?:was )?not found",
    r"has no column|constraint failed",
    r"(?:statement|lock|lock wait) timeout|card (?:was )?declined|request too large",
    r"(?:transfer|order|wallet|withdraw|swap|payment|payout)[^\n]{0,100}insufficient balance",
)
"""The request was at fault, whatever names and values the text goes on to quote."""

BROKEN_OFF = _any(
    r"socket (?:hang ?up|closed|was closed)|e(?:connreset|connaborted|pipe|sockettimedout)\b",
    rf"connection {_FEW}(?:reset|aborted|closed|lost|terminat|broken|dropped|interrupted|ended)",
    r"(?:lost|closed|reset|dropped) (?:the )?connection|forcibly closed|other side closed",
    r"(?:server|remote|peer) ?disconnected|broken pipe|gone away|premature(?:ly)? (?:close|end)",
    r"(?:unexpected |: )eof\b|(?<=: )eof\b|incomplete (?:chunked )?read|response ended",
    r"(?:read|write|body|headers|response|socket) (?:operation )?(?:time[d ]{0,2}out|etimedout)",
    r"(?:remote )?protocol error\b(?!: (?:invalid|unknown))|(?:read|write) error$|rst stream",
    r"stream (?:error|closed|reset|ended)|goaway|awaiting (?:response )?headers",
    r"bad gateway|gateway time[ -]?out|(?:may|might) (?:already |still )?have (?:been|succeeded)",
    r"outcome (?:is )?unknown",
    r"failed to respond|no http response|incomplete message",
    r"transfer closed with|eof ?(?:error|exception)\b",
    r"communications? link failure|transport-level error|end-of-file on communication channel",
    r"i/o error occurred while sending|bad connection|closed network connection",
    r"connection \d{1,9} to \S{1,100} closed|stream (?:was|has been) (?:reset|aborted|closed)",
    r"unexpected end of file from server|header parser received no bytes",
    r"payload is not completed|(?:content length|transfer encoding|chunked encoding) error",
)
"""A request was under way when its answer was lost."""

NO_CONNECTION = _any(
    r"e(?:connrefused|notfound|ai again|hostunreach|netunreach)\b|connection refused",
    r"actively refused|no such host|unknown host|getaddrinfo|name or service not known",
    r"name resolution|nodename nor servname|(?:not|failed to|unable to) resolve host|dns error",
    r"no route to host|network is unreachable|failed to establish a new connection",
    r"connect (?:etimedout|timeout)|dial tcp \S{1,100} i/o timeout|tls handshake timeout",
    r"all connection attempts failed|could not connect to the endpoint url|connect error\b(?! or)",
    r"certificate (?:verify failed|has expired|signed by unknown)|self[ -]signed certificate",
    r"unable to verify the first certificate|unable to get local issuer|cannot connect to host",
    r"cannot connect to the docker daemon",
)
"""Only the words of network libraries. A server's own "cannot connect" may hide a timeout."""

NO_ANSWER = _any(
    r"(?<!session )(?<!session has )(?<!token )(?<!login )time[d -]{0,2}out\b"
    r"(?! (?:must|should|is|param|value)\b)",
    r"etimedout|deadline exceeded|took too long|did not (?:respond|answer|complete)|no response",
    r"fetch failed|failed to fetch$|network (?:error|failure|request failed|issue|problem)",
    r"(?:unable|failed) to fetch data\b|request could not be resolved",
    r"connection (?:error|fail|issue|problem)|error sending request|transport (?:error|closed)",
    r"(?:not|unable to|failed to|cannot|n't) (?:connect|reach)\b|unreachable|not reachable",
    r"(?:operation|request|call) (?:was |has been )?(?:aborted|cancell?ed)|context cancell?ed",
    r"a task was cancell?ed|execution expired|too many 5\d\d error responses",
    r"error (?:while )?communicating with",
    r"(?:^|(?<=: )|(?<=\"))(?:terminated|aborted|unavailable)\W{0,3}$",
    r"abort error|code = unavailable",
    r"(?:server|backend|upstream|service) (?:error|failure)|internal (?:failure|service)",
    r"(?:service|server|api|backend|temporarily|currently) (?:is )?unavailable|overloaded",
    r"error on the server|no healthy upstream|empty (?:response|reply)",
    r"unexpected end of (?:json|stream|data)|unexpected token\W{1,3}<|invalid character '<'",
    r"invalid json response|expecting value: line 1 column 1|respond to your request in time",
    r"error occurred (?:while sending the request|with our connection)|\(internal error\)",
    r"we encountered an internal error",
    # The cause is missing: httpx's timeouts have no message, nor has a gateway's page.
    r"(?:error|failed)[^\n]{0,100}:\Z|api error(?:\Z|\nstack:)",
)
"""No answer came back, and the text does not show whether the request left."""

NOT_TO_BE_HAD = _any(
    r"(?:room|seat|slot|item|product|ticket|vehicle|car|dish|size|colou?r|date|appointment"
    r"|user|person|attendee)s? "
    r"(?:<name> |#?[a-z-]{0,9}\d[\w:-]{0,20} )?(?:is |are )?(?:temporarily|currently) unavailable",
    r"(?:phone number|handset|recipient) (?:is )?(?:unreachable|not reachable)",
    r"cannot connect \w{1,20} (?:\w{1,20} )?to itself",
)
"""Said of a person or of what is sold, this is an answer. Of all else, it may hide a lost one."""

PARTLY_DONE = _any(
    r"(?<!not )(?:created|sent|saved|updated|posted|added|uploaded|deleted|succeeded|completed)\b"
    r"[^\n]{0,80}\b(?:but|however)\b",
    r"(?:created|sent|saved|updated|processed|added|uploaded|deleted) [1-9]",
    r"[1-9]\d{0,9} of \d{1,9} "
    r"(?:\w{1,20} ){0,2}(?:created|sent|saved|updated|processed|added|uploaded|deleted|succeeded)",
    r"partial(?:ly)? (?:success|succeeded|fail|complete|applied)|successfully",
)

RATE_LIMIT = _any(
    r"rate[ -]?limit|too many (?:\w{1,20} )?(?:requests|calls)|throttl|rate exceeded|slow down",
    r"request rate|concurren\w{1,3} (?:\w{1,20} )?limit|over query limit|flood (?:wait|control)",
    r"requests too (?:quickly|fast|frequently)|resource (?:has been )?exhausted",
)
SHORT_WINDOW = _any(
    r"per[ -]?(?:\d{1,4} ?)?(?:second|sec|minute|min|hour)|[rt]pm\b|qps\b|hourly|this minute"
)
LONG_WINDOW = _any(r"daily|weekly|monthly|per[ -]?(?:day|week|month)|for (?:today|th\w{1,2} month)")
QUOTA = _any(
    rf"quotas? {_FEW}(?:{_SPENT}|limited)|(?:{_SPENT}|insufficient|out of|over) {_FEW}{_FEW}quota",
    rf"(?:usage|plan|spend\w{{0,3}}|credit|billing|budget|tier|trial|total requests|key|daily"
    rf"|weekly|monthly) {_FEW}(?:limit|cap|allowance)s? {_FEW}{_SPENT}",
    rf"(?:{_SPENT}|exceeds) {_FEW}(?:usage|plan|spend\w{{0,3}}|credits?|billing|budget|tier|trial"
    rf"|daily|weekly|monthly)(?:'s)? {_FEW}(?:limit|cap|allowance)",
    rf"(?:insufficient|not enough|n't have enough|not have enough|out of|no more) {_FEW}credits?\b",
    rf"no (?:remaining )?credits|credits? {_FEW}(?:{_SPENT}|too low)|run out of (?:searches|req)",
    rf"(?:hit|reached) your limit|used (?:up )?all {_FEW}(?:requests|credits|calls|searches)",
    r"upgrade (?:your plan )?to (?:continue|add more|create more)",
    r"insufficient (?:account )?balance(?! (?:for|to|in)\b)",
    rf"payment required|budget {_IS}{_SPENT}|top up",
    rf"(?:trial|subscription|plan) {_IS}(?:expired|ended|inactive)|billing {_IS}not (?:act|enab)",
)

BAD_CREDENTIAL = _any(
    rf"(?:invalid|expired|revoked|bad|incorrect|wrong|missing|no valid) "
    rf"(?:(?!page|next|sync|continuation|pagination|json|csrf|reset|required|scope|perm)"
    rf"[\w-]{{1,20}} ){{0,3}}{_SECRET}",
    rf"(?:{_SECRET}|session\b) {_WHICH}{_IS}"
    r"(?:expired|revoked|no longer valid|timed out)",
    rf"{_SECRET} {_WHICH}{_IS}(?:invalid|not valid|incorrect|disabled|rejected|missing)\b",
    r"(?:not|un)[ -]?auth(?:enticated|ed)\b|not (?:logged|signed) in|invalid session id",
    r"username and password not accepted",
    r"(?:failed to|unable to|could not) refresh (?:\w{1,20} ){0,2}token|token refresh failed",
)
SIGN_IN = _any(
    r"unauthori[sz]ed|(?:auth|authentication|login|sign[ -]in) (?:is )?(?:fail|required|error)",
    r"re-?auth|(?:log|sign) ?in again|requires authentication|(?:to|not|please) authenticate",
    r"must be (?:logged|signed) in|unable to locate credentials|no (?:\w{1,20} )?credentials",
    rf"{_SECRET} {_IS}(?:required|not (?:found|set|configured|provided))",
    rf"{_SECRET} may (?:have |be )(?:expired|invalid)",
    r"provide credentials|(?:check|verify) (?:that )?your (?:\w{1,20} ){0,2}(?:api key|token)",
)
"""Weaker: servers also say these of a denial."""

NO_PERMISSION = _any(
    rf"(?:insufficient|missing|invalid|lacks?|lacking|inadequate|without|no) {_FEW}"
    r"(?:scope|permission|privilege|access rights)",
    rf"(?:not|n't) (?:have|has) {_FEW}(?:permission|access|scope|privilege|rights)",
    rf"(?:scope|permission|privilege)s? {_FEW}(?:required|missing|insufficient|needed|not granted)",
    r"access (?:to (?:\w{1,20} ){1,3})?(?:has been|was|is) revoked",
    r"(?:(?:this|your|^|(?<=: )) ?)(?:account|workspace|organi[sz]ation) "
    rf"{_IS}(?:(?:temporarily|permanently|currently) )?(?:suspended|deactivated|disabled|banned)",
    r"(?:not|n't) been granted|required scopes|(?:key|token) is restricted to",
    rf"requires? {_FEW}(?:scope|permission|privilege|admin)|insufficient access",
    r"(?:not |un)authori[sz]ed (?:to|for(?! url))\b|not accessible by"
    r"|must (?:be|have) (?:an? |the )?"
    r"(?:admin|owner|push)|row-level security|read[ -]only (?:mode|transaction|token)",
)
FORBIDDEN = _any(
    r"(?:permission|access|authori[sz]ation|request|command)s? (?:is |was )?denied|forbidden",
    r"(?:permission|access) to (?:\S{1,80} ){1,5}(?:is|was|has been) denied",
    r"e(?:acces|perm)\b|not (?:authori[sz]ed|permitted|allowed to)",
    r"outside (?:of )?(?:the )?allowed",
    r"authori[sz]ation (?:failed|error)|permission error|restricted (?:resource|action)",
)
OUTSIDE = _any(
    r"(?:outside|not (?:with)?in) (?:of )?(?:the |an |any )?allowed (?:dir|folder|path|root)"
)
"""A denial of one path, however the server has spelled it."""

RETIRED = _any(
    rf"(?:model|endpoint|api|method|version|tool) (?:\S{{1,80}} )?{_IS}"
    r"(?:retired|decommissioned|discontinued|sunset|shut down|no longer (?:available|supported))",
    r"(?:model|endpoint|api|method) (?:\S{1,80} )?has been (?:deprecated|removed)",
)

ADVICE = regex(
    r"(?:^|(?<=[.!:] )|(?<=- ))(?:please|check|verify|make sure|ensure|consider|try next|if you"
    r"|if th|you m(?:ay|ight)|this (?:may|might|could|can|usually|commonly)|for more|see)\b"
    r"[^\n]{0,300}?(?:\. |$)"
    r"|(?:one of the following|(?:possible|common) (?:causes|reasons)|troubleshooting:)(?s:.*)",
    re.MULTILINE,
)
"""What to try lists causes that were not seen."""
