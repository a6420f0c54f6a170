"""Guards HTTP clients, and reads what services say about their own future."""

from lameduck.api.ready_probes import introspection_probe, jwt_probe, url_probe
from lameduck.core.responses import Kind, Reading, Rule, Scope, read_response
from lameduck.http.clients import guarded

__all__ = [
    "Kind",
    "Reading",
    "Rule",
    "Scope",
    "guarded",
    "introspection_probe",
    "jwt_probe",
    "read_response",
    "url_probe",
]
