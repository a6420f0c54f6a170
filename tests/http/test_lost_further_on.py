"""A 4xx that says that the answer was lost further on is no refusal.

The bodies are model-composed. The codes are those in botocore's models and Stripe's SDK, and the
words of Meta and Twenty are from reports by their users.
"""

import json
from datetime import UTC, datetime

import pytest

from lameduck.http import read_response
from lameduck.mcp import read_answer

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def aws(code, message=""):
    return 400, {"__type": code, "message": message}


def stripe(status, code, message):
    return status, {"error": {"type": "invalid_request_error", "code": code, "message": message}}


def says(message, status=400):
    return status, {"message": message}


LOST = [
    aws("StatementTimeoutException"),
    aws("OperationTimeoutException"),
    aws("InternalServiceErrorException"),
    stripe(402, "payment_method_provider_timeout", "Try again."),
    stripe(400, "terminal_reader_timeout", "There was a timeout when sending this command."),
    (400, {"error": {"code": 1, "message": "An unknown error occurred", "error_subcode": 99}}),
    (400, {"statusCode": 400, "message": "Query read timeout", "error": "Bad Request"}),
    (424, {"__type": "ConnectorTimeoutException"}),
    (499, {"error": {"code": 499, "status": "CANCELLED"}}),
    says("The upstream request timed out.", 422),
    says("The processor timed out.", 402),
    says("Invalid state: the payment may have been processed."),
    says("timeout of 5000ms exceeded"),
    says("Something went wrong while executing your query. This may be the result of a timeout."),
    says("Error: socket hang up", 404),
    says("The request has timed out."),
    says("Cannot complete: the upstream request took too long and timed out."),
    says("It may have been processed already, so a retry could make a duplicate."),
]
REFUSED = [
    says("timeout must be a positive integer"),
    says("Invalid value for request timeout."),
    says("Unknown parameter: 'timeout'."),
    says("read timeout is required"),
    says("The query timeout is too long"),
    says("conclusion: done is not a member of [success, timed_out]", 422),
    says("There is a ticket named 'Request timed out' already"),
    says("Your session timed out"),
    says("Timeout while downloading https://example.com/a.png."),
    says("The request timed out, and the card was not charged."),
    says("Draft not found. It may have been sent or deleted.", 404),
    says("Duplicate: this invoice may have been submitted already", 422),
    says("A ticket with this subject already exists: Bad gateway", 422),
    says("Cannot cancel a job that has timed out"),
    says("The quote has timed out. Request a new one.", 422),
    says("Value exceeds the maximum execution timeout."),
    says("An unexpected error occurred: name cannot be empty"),
    says("The page may have been deleted.", 404),
    (400, {"timeout": ["Ensure this value is less than 60."]}),
    (422, {"errors": [{"field": "timeout", "code": "invalid"}]}),
    (400, {"error": {"code": "timeout", "message": "It must be under 60."}}),
    aws("CallbackTimeoutException", "The callback has expired."),
    stripe(400, "payment_method_microdeposit_verification_timeout", "Verification timed out."),
    stripe(429, "lock_timeout", "Another request holds this object."),
    says("The request timed out in the queue.", 429),
]


def read(status, body):
    return read_response(status, [], json.dumps(body).encode(), now=NOW)


@pytest.mark.parametrize(("status", "body"), LOST)
def test_it_may_have_happened(status, body):
    text = f"Request failed with status code {status}: {json.dumps(body)}"
    answer = {"result": {"content": [{"type": "text", "text": text}], "isError": True}}
    for reading in read(status, body), read_answer(answer, now=NOW):
        assert (reading.kind, reading.refused) == ("transient", False)


@pytest.mark.parametrize(("status", "body"), REFUSED)
def test_an_error_that_only_mentions_a_timeout_is_a_refusal(status, body):
    assert read(status, body).refused
