"""What the name of a header, a cookie, a claim or a variable says about who calls."""

import re

from lameduck.core.secrets.texts import claims

OF_ONE_REQUEST = re.compile(
    r"^(?:accept|content|sec|if|cache|mcp-param|access-control|x-stainless|x-envoy|x-b3|x-datadog"
    r"|x-forwarded-(?:for|host|port|proto|scheme|server|prefix|ssl|uri|method)|cloudfront"
    r"|cf-(?!access|client-cert)|x-azure|x-amz-cf|x-vercel|x-arr|fly|(?:x-)?(?:fastly|akamai)"
    r"|x-appengine-(?!user)|x-cache|x-railway|x-newrelic|x-instana|x-dynatrace|sw8|l5d-ctx)(?:-|$)"
    r"|^mcp-(?:session-id|protocol-version|method|name)$"
    r"|^(?:host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|pragma|priority"
    r"|origin|referer|via|forwarded|date|dnt|baggage|b3|newrelic|last-event-id|cdn-loop|dpop"
    r"|x-varnish|x-timer|x-served-by|x-original-forwarded-for|rndr-id|max-forwards|x-scheme"
    r"|x-original-ur[il]|disguised-host|was-default-hostname|x-site-deployment-id|x-matched-path"
    r"|x-forwarded-tlsversion|x-openai-session|x-claude-code-(?:session|agent)-id|originator)$"
    r"|^x-(?:amzn-(?:apigateway|tls|cipher|waf)|waws|appservice|fd|codex|sentry|middleware)-"
    r"|(?:^|-)(?:req|call|message|msg|event|operation|transaction|txn|flow|activity|execution|run"
    r"|job|task|turn|thread|chat|conversation|connection|log|debug|ray|unique)-?(?:uu)?id$"
    r"|-(?:time|start|ray|sequence|seq|counter|latency|port)$"
    r"|trace|span|correlation|request-?(?:id|start|context)|invocation|idempoten|nonce|timestamp"
    r"|-date$|retry|attempt|timeout|deadline|[cx]srf|signature|digest|-ip$|user-agent|version$"
    r"|^proxy-"
)
NAMES_SOMEONE = re.compile(
    r"user|e?mail|login|subject|principal|identity|tenant|(?<![a-z])org|account|customer|consumer"
    r"|workspace|project|team|client-?(?:id|cert|dn)|behalf|imperson|assertion|oidc|ssl-client"
    r"|company|merchant|realm"
)
NOT_A_SIGN_IN = re.compile(
    r"(?i)AWS(?:ALB|ELB)|GCLB|ARRAffinity|ApplicationGateway|INGRESSCOOKIE|SERVERID|BIGip|route="
    r"|__cf|_cfuvid|_g(?:a|id|at)[_=]"
)
"""Cookies that do not count even where nothing else says who calls."""
OF_THE_WAY = re.compile(
    r"(?i)[cx]srf|affinity|sticky|balanc|(?:^|[_.-])lb|lb$|^srv|^NSC_|^ASLBSA|^TS01|^GAESA|^bm_"
    r"|^ak_bmsc|^_abck|^cf_|^incap_|^visid_|^nlbi_|^datadome|^_dd_|^_px|^_gcl|^_fb|^_hj|^ajs_"
    r"|^dt(?-i:[A-Z])|^rxV|^aws-waf|^reese84|^TiPMix|^x-ms-routing|^ai_(?:session|user)$|^GCILB"
    r"|^GOOGAPPUID|^__vdpl|^_vcrcs|^sentry-sc$|^__stripe|^_cl[cs]k|^_uet|^_pk_|posthog$|mixpanel$"
)
"""More cookies of load balancers, firewalls and analytics, which do not count beside a token."""
_NAMES_A_TENANT = re.compile(
    r"(?:^|[\W_])(?:org|organi[sz]ation|tenant|account|workspace|project|team|company|customer"
    r"|merchant|realm|shop|store|site|business|enterprise|installation)[_-]?(?:id|uuid|code)?$"
    r"|^(?:tid|o|act|dest)$"
)


def subject(credential: str) -> str:
    """Whom a JWT is for, and in which tenant: what a renewal keeps. Empty for any other text."""
    said = claims(credential.rpartition(" ")[2])
    if not (said.get("iss") and said.get("sub")):
        return ""
    named = [name for name in sorted(said) if _NAMES_A_TENANT.search(name.lower())]
    tenants = [(name, tenant) for name in named if (tenant := _id_in(said[name]))]
    return ascii((said["iss"], said["sub"], *tenants))


def _id_in(claim: object) -> object:
    """An object may hold roles too, which change. Keycloak keys it by the organizations' names."""
    if isinstance(claim, dict):
        return claim.get("id") or claim.get("sub") or sorted(claim)
    return sorted(map(ascii, claim)) if isinstance(claim, list) else claim
