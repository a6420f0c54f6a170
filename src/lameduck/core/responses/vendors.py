"""What vendors' errors mean. The first rule that applies decides.

A response does not say who sent it, so each rule is narrow enough to be true of anyone.
"""

from lameduck.core.responses.reading import Kind, Scope
from lameduck.core.responses.rules import Rule

PASSING, LIMITED, SPENT = Kind.TRANSIENT, Kind.RATE_LIMITED, Kind.QUOTA_EXHAUSTED
EXPIRED, DENIED, RETIRED = Kind.CREDENTIAL_EXPIRED, Kind.DENIED, Kind.RETIRED
MISTAKE = Kind.CALLER_ERROR
SERVICE, OPERATION, URL = Scope.SERVICE, Scope.OPERATION, Scope.URL


def _rule(
    kind: Kind,
    scope: Scope,
    statuses: str,
    codes: str = "",
    *phrases: str,
    header: str = "",
    wait: float | None = None,
) -> Rule:
    numbers = tuple(map(int, statuses.split()))
    return Rule(kind, scope, numbers, tuple(codes.split()), phrases, header, wait)


# fmt: off
_CODES_THAT_MISLEAD = (
    _rule(EXPIRED, URL, "403", "AccessDenied", "request has expired"),  # a signed S3 URL
    _rule(SPENT, OPERATION, "429", "ThrottlingException", "tokens per day"),  # Bedrock
    _rule(LIMITED, SERVICE, "403", "REQUEST_LIMIT_EXCEEDED", "concurrent"),  # Salesforce
    _rule(MISTAKE, URL, "413 429", "", "request too large"),  # OpenAI, Groq
    _rule(MISTAKE, URL, "402", "", "or fewer max_tokens"),  # OpenRouter: a smaller request fits
    _rule(DENIED, OPERATION, "401 403", "", "missing scopes:"),  # OpenAI
    _rule(PASSING, URL, "400 402", """payment_method_provider_timeout terminal_reader_timeout
        forwarding_api_upstream_connection_*"""),  # Stripe
    _rule(PASSING, URL, "499", "CANCELLED"),  # Google
)

_CODES = (
    # OAuth (RFC 6749, RFC 6750)
    _rule(DENIED, OPERATION, "400 401 403", "insufficient_scope"),
    _rule(EXPIRED, SERVICE, "401 403", "invalid_token"),
    _rule(EXPIRED, URL, "400", "invalid_grant"),
    # OpenAI, and the services that copy its errors
    _rule(SPENT, SERVICE, "400 402 403 429", """insufficient_quota credit_balance_exhausted
        billing_hard_limit_reached billing_not_active *_spend_limit_exceeded"""),
    _rule(LIMITED, OPERATION, "429", "rate_limit_exceeded usage_limit_reached"),
    _rule(EXPIRED, SERVICE, "401", "invalid_api_key account_deactivated"),
    _rule(DENIED, SERVICE, "403", "unsupported_country_region_territory"),
    _rule(RETIRED, OPERATION, "400 404 410", "model_decommissioned ModelDeprecated"),
    # Anthropic
    _rule(SPENT, SERVICE, "400 402 429", "enforced_spend_limit_reached billing_error"),
    _rule(LIMITED, OPERATION, "429", "rate_limit_error"),
    _rule(EXPIRED, SERVICE, "401", "authentication_error"),
    # Google and Gemini
    _rule(SPENT, OPERATION, "403 429", "*PerDay* *Daily* *PerMonth* QUOTA_EXHAUSTED"),
    _rule(SPENT, SERVICE, "403 429", "dailyLimitExceeded*"),
    _rule(LIMITED, OPERATION, "403 429", """rateLimitExceeded *RateLimitExceeded
        RATE_LIMIT_EXCEEDED concurrentLimitExceeded *PerMinute*"""),
    _rule(SPENT, OPERATION, "403", "quotaExceeded storageQuotaExceeded"),
    _rule(EXPIRED, SERVICE, "400 401 403", """API_KEY_INVALID API_KEY_EXPIRED keyInvalid keyExpired
        ACCESS_TOKEN_EXPIRED authError"""),
    _rule(DENIED, OPERATION, "403", "ACCESS_TOKEN_SCOPE_INSUFFICIENT"),
    _rule(DENIED, SERVICE, "403", "SERVICE_DISABLED accessNotConfigured CONSUMER_SUSPENDED"),
    _rule(MISTAKE, URL, "410", "fullSyncRequired updatedMinTooLongAgo deleted"),
    # Slack
    _rule(LIMITED, OPERATION, "200 429", "ratelimited rate_limited"),
    _rule(SPENT, OPERATION, "200", "message_limit_exceeded"),
    _rule(EXPIRED, SERVICE, "200 401", """token_expired token_revoked invalid_auth not_authed
        account_inactive"""),
    _rule(DENIED, OPERATION, "200", "missing_scope not_allowed_token_type"),
    _rule(DENIED, URL, "200", """no_permission access_denied accesslimited ekm_access_denied
        restricted_action team_access_not_granted enterprise_is_restricted"""),
    _rule(RETIRED, OPERATION, "200", "method_deprecated deprecated_endpoint"),
    _rule(PASSING, URL, "200", """service_unavailable internal_error fatal_error request_timeout
        org_login_required team_added_to_org"""),
    _rule(MISTAKE, URL, "200", """*_not_found not_in_channel is_archived msg_too_long no_text
        invalid_arg* invalid_blocks*"""),
    # GraphQL: GitHub, Shopify, Apollo
    _rule(LIMITED, OPERATION, "200 400 403 429", "RATE_LIMITED RATE_LIMIT RATELIMITED THROTTLED"),
    _rule(DENIED, OPERATION, "200", "INSUFFICIENT_SCOPES ACCESS_DENIED"),
    _rule(DENIED, URL, "200", "FORBIDDEN"),
    _rule(EXPIRED, SERVICE, "200 401", "UNAUTHENTICATED"),
    _rule(PASSING, URL, "200", "INTERNAL_SERVER_ERROR SERVICE_UNAVAILABLE TIMEOUT"),
    # Stripe
    _rule(MISTAKE, URL, "402", "card_error card_declined"),
    _rule(LIMITED, SERVICE, "400 429", "rate_limit"),
    _rule(EXPIRED, SERVICE, "401", "api_key_expired platform_api_key_expired"),
    _rule(PASSING, URL, "409", "idempotency_key_in_use"),
    # AWS
    _rule(LIMITED, OPERATION, "400 403 429 503 509", """Throttling* *ThrottledException
        RequestThrottled TooManyRequestsException ProvisionedThroughputExceededException
        RequestLimitExceeded BandwidthLimitExceeded LimitExceededException SlowDown"""),
    _rule(SPENT, OPERATION, "400 402 429", "ServiceQuotaExceededException"),
    _rule(EXPIRED, SERVICE, "400 401 403", """ExpiredToken ExpiredTokenException InvalidToken
        TokenRefreshRequired InvalidClientTokenId InvalidAccessKeyId
        UnrecognizedClientException"""),
    _rule(EXPIRED, URL, "400 403", "RequestExpired"),
    _rule(DENIED, URL, "400", "AccessDenied AccessDeniedException UnauthorizedOperation"),
    _rule(PASSING, URL, "400 409 429", """RequestTimeout RequestTimeoutException
        PriorRequestNotComplete TransactionInProgressException ModelNotReadyException"""),
    # Microsoft Graph
    _rule(EXPIRED, SERVICE, "401", "InvalidAuthenticationToken"),
    _rule(LIMITED, SERVICE, "429 503", "activityLimitReached"),
    _rule(SPENT, OPERATION, "403 507", "quotaLimitReached ErrorQuotaExceeded"),
    _rule(MISTAKE, URL, "410", "resync* Resync* syncState* SyncState*"),
    # Salesforce
    _rule(SPENT, SERVICE, "403", "REQUEST_LIMIT_EXCEEDED"),
    _rule(EXPIRED, SERVICE, "401", "INVALID_SESSION_ID"),
    _rule(DENIED, SERVICE, "403", "API_DISABLED_FOR_ORG API_CURRENTLY_DISABLED"),
    _rule(RETIRED, OPERATION, "410", "GONE UNSUPPORTED_API_VERSION"),
    # Kubernetes, whose only 410 is a stale watch
    _rule(MISTAKE, URL, "410", "Expired Failure"),
)

_HEADERS = (
    _rule(DENIED, OPERATION, "401 403", header="X-Failure-Category: FAILURE_CLIENT_SCOPE_CHECK"),
    _rule(MISTAKE, URL, "402", header="Stripe-Version"),
    _rule(MISTAKE, URL, "410", header="Location: deltatoken"),
    _rule(LIMITED, SERVICE, "429", header="X-RateLimit-Global: true"),  # Discord
)

_PHRASES = (
    # GitHub
    _rule(LIMITED, SERVICE, "200 403 429", "", "secondary rate limit", "abuse detection", wait=60),
    _rule(LIMITED, OPERATION, "403 429", "", "api rate limit exceeded"),
    _rule(DENIED, URL, "403", "", "resource not accessible by"),
    _rule(EXPIRED, SERVICE, "401", "", "bad credentials"),
    _rule(MISTAKE, URL, "410", "", "issue was deleted", "issues are disabled"),
    # Anthropic, Gemini, OpenAI, Bedrock
    _rule(SPENT, SERVICE, "400", "", "credit balance is too low", "api usage limits"),
    _rule(SPENT, SERVICE, "402 429", "", "credits are depleted", "monthly spending cap"),
    _rule(EXPIRED, SERVICE, "400", "", "api key not valid", "api key expired"),
    _rule(EXPIRED, SERVICE, "400 401", "", "incorrect api key provided",  # xAI
        "invalid api key provided", "expired api key provided"),  # Stripe
    _rule(DENIED, OPERATION, "403", "", "required permissions for this endpoint"),  # Stripe
    _rule(RETIRED, OPERATION, "404", "model_not_found", "deprecated", "no longer available"),
    _rule(RETIRED, OPERATION, "404 410", "", "model *has been deprecated",
        "model *is no longer available", "models/*no longer available", "model *end of its life"),
    # Atlassian, AWS, Kubernetes, the Idempotency-Key draft
    _rule(DENIED, OPERATION, "401", "", "scope does not match"),
    _rule(EXPIRED, SERVICE, "403", "", "security token included in the request is expired"),
    _rule(EXPIRED, URL, "403", "", "request has expired"),
    _rule(SPENT, URL, "403", "", "exceeded quota"),
    _rule(MISTAKE, URL, "410", "", "too old resource version"),
    _rule(PASSING, URL, "409", "", "request is outstanding"),
)
# fmt: on

VENDOR_RULES = _CODES_THAT_MISLEAD + _CODES + _HEADERS + _PHRASES

BY_STATUS = {401: EXPIRED, 402: SPENT, 403: DENIED, 408: PASSING, 410: RETIRED, 429: LIMITED}
BY_STATUS |= {507: SPENT, 509: LIMITED}
