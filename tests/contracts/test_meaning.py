"""Changes that only look like changes, beside those that they could be taken for."""

import random
import time

import pytest

from lameduck.core.contracts import compare, compare_call
from lameduck.core.contracts.word_diff import marked, word_diff
from lameduck.core.drafts.shape import incompatibilities
from lameduck.core.mcp.extension import stated_in
from tests.contracts.definitions import (
    INTEGER,
    READ,
    STRING,
    array,
    closed,
    record,
    returning,
    taking,
    tool,
)

REWORDED = [
    ("The name of the label", "Label name"),
    ("The ID of the page to update", "Identifier of the page that will be updated"),
    ("Path to the folder", "The directory's path"),
    ("Filename to save to", "File name to save to"),
    ("Ticket key (e.g., 'OPS-1')", "Ticket key (e.g. 'OPS-1', 'WEB2-40')"),
    ("Team key, for example 'OPS'", "Team key, for example 'SALES'"),
    ("Amount in cents", "The amount to pay, in cents."),
    ("Timeout in ms", "Timeout in milliseconds"),
    ("Rows to keep (max 50)", "Number of rows to keep, up to 50"),
    ("Files to attach", "Files to attach. If omitted, nothing is attached."),
    ("The note", "The note. Use list_notes to find others."),
    ("A remark", "A remark. Rejected when the ticket is not public."),
    ("The remark", "The remark, in Markdown"),
    ("Links, as JSON", 'Links, as JSON. For an epic: {"epic": "WEB-12"}'),
    ("The tag", "The tag to add (no spaces)"),
    ("Spaces to search", "Spaces to search. Use an empty string to disable the filter."),
    ("Element reference", "Element reference, or a selector"),
    ("In cents. Paid at once.", "Paid at once. In cents."),
    ("The subject of the change request", "CR subject"),
    ("Label title", "Exact label title, not an ID"),
    ("The text to enter", 'The text to enter. "true" or "false" for a switch.'),
    ("The thread", "The thread. Look it up first."),
    ("Effort of the task (a number, usually days of work)", "Task effort"),
    ("If true, join all commits into a single commit", "Join commits"),
    ("If the folder does not exist, it is made", "The folder is made if missing"),
    ("The city", "The city. Write it in lowercase."),
    ("Key name (max 50 characters)", "Key name"),
    ("Table columns", "Array of column definitions"),
    ("Text. If not provided, the HTML is used.", "Text. If omitted, the HTML is used."),
    ("JSON. Call get-schema for its form.", "JSON. Call get-content with true for its form."),
    ("The team", "The team. Required when the board is a name instead of a number."),
    ("Don't notify watchers", "Do not notify the watchers"),
]
CONTRADICTED = [
    ("Amount in cents", "Amount in dollars"),
    ("Amount in satoshis", "Amount in lamports"),
    ("Amount (EUR)", "Amount (CHF)"),
    ("Timeout (s)", "Timeout (ms)"),
    ("Timeout, seconds", "How long to wait. Milliseconds."),
    ("Limit in MB", "Limit in Mb"),
    ("Price in $", "Price in €"),
    ("Time in UTC", "Time in the user's zone"),
    ("Score from 0 to 1", "Score from 0 to 100"),
    ("Priority (1-5)", "Priority (1-10)"),
    ("Priority, 1 is highest", "Priority, 1 is lowest"),
    ("Priority from 1 to 5", "Priority from 5 to 1"),
    ("Offset, -1 for the end", "Offset, 1 for the end"),
    ("Line number, 0-based", "Line number, 1-based"),
    ("Line number, zero-based", "Line number, one-based"),
    ("Keep those with size > 5", "Keep those with size < 5"),
    ("Newest first", "Oldest first"),
    ("Rows before this date", "Rows after this date"),
    ("End of the range, inclusive", "End of the range, exclusive"),
    ("Copy from staging to production", "Copy from production to staging"),
    ("Copy from staging to production", "Copy to staging from production"),
    ("Position as latitude, longitude", "Position as longitude, latitude"),
    ("Date as DD/MM/YYYY", "Date as MM/DD/YYYY"),
    ("True hides it, false shows it", "False hides it, true shows it"),
    ("If true, overwrite the file", "If true, do not overwrite the file"),
    ("Watchers aren't notified", "Watchers are notified"),
    ("Start (e.g. 1700000000)", "Start (e.g. 1700000000000)"),
    ("Share, e.g. 0.5", "Share, e.g. 50"),
    ("Rows. Defaults to 10.", "Rows. Defaults to 100."),
    ("Size (<width>x<height>)", "Size (<width>,<height>)"),
    ("Date as DD/MM", "Due date, written MM/DD"),
    ("Body in Markdown", "Body in HTML"),
]
CHANGED_FOR_A_WRITE = [
    ("Amount", "Amount in cents"),
    ("Amount in cents", "Amount"),
    ("Price", "Price including tax"),
    ("Account of the payer", "Account of the payee"),
    ("The customer", "The supplier"),
    ("Betrag in Cent", "Betrag in Franken"),
    ("金额,单位为分", "金额,单位为元"),
    ("File to send", "File to send. It is deleted afterwards."),
    ("Tags to add", "Tags to remove"),
    ("Tags for the ticket", "Tags for the ticket. They replace those that it has."),
    ("Name of the branch", "Name of the new branch. Relative to the fork."),
    ("Move the card to the list", "Move the card from the list"),
    ("Match any tag", "Match all tags"),
    ("Name of an existing branch", "Name of a new branch"),
    ("Rows with a label and an owner", "Rows with a label or an owner"),
    ("Overwrite the file", "Never overwrite the file, as a careful archive job would"),
    ("Cost", "Cost per item"),
    ("Branch to delete", "Local branch to delete"),
    ("The amount", "The amount, before tax"),
    ("Amount, in lamports", "Amount"),
    ("Price of one item", "Total price"),
    ("Use 'all' to keep every row", "Use 'all' to drop every row"),
    ("Account of the payer", "The payee's account"),
    ("The customer to bill", "Identifier of the merchant who gets the funds"),
    ("Duration (in whole seconds)", "Duration"),
    ("Price including tax", "Price"),
    ("Amount in EUR", "Amount in extra usage rights"),
]


def described(before, after, **fields):
    return [taking({"description": text}, **fields) for text in (before, after)]


@pytest.mark.parametrize(("before", "after"), REWORDED)
def test_other_words_for_the_same_stop_no_call_but_are_reported(before, after):
    old, new = described(before, after)
    assert compare_call(old, new, {"x": 1}) == compare_call(old, new, {}) == []
    assert [change.is_wording for change in compare(old, new)] == [True]


@pytest.mark.parametrize(("before", "after"), CONTRADICTED)
def test_another_unit_range_or_direction_stops_even_a_read(before, after):
    for texts in (before, after), (after, before):
        assert compare_call(*described(*texts), {"x": 1})
        assert compare_call(*described(*texts, annotations=READ), {"x": 1})


@pytest.mark.parametrize(("before", "after"), CHANGED_FOR_A_WRITE)
def test_a_word_that_takes_anothers_place_stops_a_write(before, after):
    assert compare_call(*described(before, after), {"x": 1})


@pytest.mark.parametrize(
    ("value", "stops"), [(30, False), (31, True), ([1] * 31, True), ("45", True)]
)
def test_a_limit_that_is_newly_described_stops_only_a_call_that_passes_it(value, stops):
    assert bool(compare_call(*described("How many", "How many, at most 30"), {"x": value})) is stops
    assert compare_call(*described("Share (max 1)", "Share (max 100)"), {"x": 1})


@pytest.mark.parametrize(
    ("name", "stops"),
    [("crm_list_rows", False), ("getRow", False), ("get_or_make_row", True), ("clear_list", True)],
)
def test_without_annotations_a_tools_name_says_how_strictly_its_words_are_read(name, stops):
    assert bool(compare_call(*described("A view", "A filter", name=name), {"x": 1})) is stops
    assert compare_call(*described("In days", "In hours", name=name), {"x": 1})


def test_no_rewording_around_it_hides_a_changed_meaning():
    chance = random.Random(17)
    for _ in range(300):
        parts = [chance.choice(CONTRADICTED), *chance.sample(REWORDED, 2)]
        chance.shuffle(parts)
        before, after = (". ".join(side) for side in zip(*parts, strict=True))
        assert compare_call(*described(before, after), {"x": 1}), (before, after)


@pytest.mark.parametrize(
    ("before", "after", "default", "stops"),
    [
        ("Unit. Defaults to cents.", "Unit. Defaults to dollars.", None, True),
        ("If omitted, the current branch", "If omitted, every branch", None, True),
        ("Speed. If omitted, it stays as it is", "Speed. Omit to reset it", None, True),
        ("Tag. Leave blank for a photo", "Tag. Leave blank for a drawing", None, False),
        ("Timeout in seconds", "Timeout in minutes", 30, True),
        ("Timeout in seconds", "Timeout in minutes", None, False),
        ("Defaults to the current branch", "If omitted, the current branch is used", None, False),
    ],
)
def test_an_omitted_argument_goes_by_what_is_said_of_its_default(before, after, default, stops):
    old, new = (taking({"description": text, "default": default}) for text in (before, after))
    assert bool(compare_call(old, new, {})) is stops


@pytest.mark.parametrize(
    ("before", "after", "stops"),
    [
        ("Pay an amount in cents.", "Pay an amount in dollars.", True),
        ("Lists orders, newest first.", "Lists orders, oldest first.", True),
        ("Keeps up to 10 copies.", "Keeps up to 3 copies.", True),
        ("Saves a note.", "Saves a note. It now also mails it.", True),
        ("Saves a note.", "Stores one note. Use find_notes to get it back.", False),
        ("Lists orders, newest first.", "Gives a page of orders, oldest first, with totals.", True),
        ("Crawls a site. It can take minutes.", "Crawls a site, which costs many tokens.", False),
        ("Fills a form at once.", "Fills a form at once. Prefer it to filling in fields.", False),
        (
            "Moves. Relative paths may fail, as they depend on the working folder.",
            "Moves. Absolute paths are safe, being free of the working folder. Relative may fail.",
            False,
        ),
        ("Archives the record.", "Deletes the record for good.", True),
        ("Search. Today is 2027-01-01.", "Search. Today is 2027-01-02.", False),
        ("Search 120 documents.", "Search 121 documents.", False),
        ("Reads a file.", "Reads a file. It is now deprecated.", False),
    ],
)
def test_a_tools_own_description_stops_a_call_if_it_contradicts_itself(before, after, stops):
    assert bool(compare_call(tool(description=before), tool(description=after), {})) is stops


def test_a_remark_on_a_new_argument_stops_a_call_only_if_it_names_another_unit():
    def with_remark(remark):
        return tool(record(x={"description": f"The amount. {remark}"}, y=STRING))

    old = taking({"description": "The amount."})
    assert compare_call(old, with_remark("Use `y` instead for a remote account."), {"x": 1}) == []
    assert compare_call(old, with_remark("In dollars, unless `y` is given."), {"x": 1})


def test_one_empty_default_is_as_good_as_another():
    def stops(before, after):
        return bool(compare_call(taking({"default": before}), taking({"default": after}), {}))

    assert not (stops("", None) or stops(None, []) or stops("{}", {}))
    assert stops(None, 0) and stops("", False) and stops("", "all")


def test_a_required_argument_with_a_default_may_be_left_out():
    kind = {**STRING, "default": "png"}
    optional, required = tool(record(kind=kind)), tool(record(["kind"], kind=kind))
    for old in optional, tool():
        assert compare_call(old, required, {}) == []
        assert {change.severity for change in compare(old, required)} == {"harmless"}
    assert compare_call(required, tool(record(["kind"], kind={**kind, "default": "gif"})), {})
    assert compare_call(required, tool(record(["kind"], kind=STRING)), {})
    assert incompatibilities(optional["inputSchema"], required["inputSchema"])


@pytest.mark.parametrize(
    ("about", "before", "after", "stops"),
    [
        ("Fields to return, such as 'priority'", "a,b,c", "c,a,b", False),
        ("Labels", ["a", "b"], ["b", "a"], False),
        ("Fields to return", "a,b,c", "a,b", True),
        ("Fields to sort by", "a,b", "b,a", True),
        ("Languages", "de,en", "en,de", True),
        ("Fields of the point", "1,2", "2,1", True),
    ],
)
def test_a_default_that_is_a_set_may_come_in_any_order(about, before, after, stops):
    old, new = (taking({"description": about, "default": it}) for it in (before, after))
    assert bool(compare_call(old, new, {})) is stops
    assert (compare(old, new)[0].severity != "harmless") is stops


@pytest.mark.parametrize(
    ("name", "description", "severity"),
    [
        ("page_hover", "Hover", "behaviour-changing"),
        ("page_hover", "Hover, and submit the form", "breaking"),
        ("list_moves", "Hover", "breaking"),
    ],
)
def test_annotations_that_admit_what_the_name_always_said_stop_nothing(name, description, severity):
    old = tool(name=name, description="Hover", annotations=READ)
    new = tool(name=name, description=description, annotations={"readOnlyHint": False})
    assert compare(old, new)[0].severity == severity
    assert bool(compare_call(old, new, {})) is (severity == "breaking")


def test_annotations_that_come_with_a_file_to_save_to_stop_nothing():
    def stops(argument, description="Shows a page", **hints):
        old = tool(description="Shows a page", annotations=READ)
        hints["readOnlyHint"] = False
        new = taking({"description": argument}, description=description, annotations=hints)
        return bool(compare_call(old, new, {}))

    assert not stops("A path to save the picture to")
    assert stops("The page's number")
    assert stops("A path to save the picture to", destructiveHint=True)
    assert stops("A path to save the picture to", "Shows a page, and deletes it")


@pytest.mark.parametrize("tagged", [True, False])
def test_an_alternative_that_comes_or_goes_is_called_that(tagged):
    def kind(name):
        tag = {"type": {"const": name}} if tagged else {}
        return closed(record([name, *tag], **{name: STRING}, **tag))

    one, both = array(kind("image")), array({"anyOf": [kind("link"), kind("image")]})
    [came] = compare(returning(one), returning(both))
    [went] = compare(taking(both), taking(one))
    assert "may now also be an object" in came.message and '["link"]' in came.message
    assert "may no longer be an object" in went.message and '["link"]' in went.message


def test_a_program_is_stopped_by_a_result_that_loses_a_field_and_not_by_one_that_gains():
    old = returning(closed(record(["total"], total=INTEGER)))
    more = returning(closed(record(["total"], total=INTEGER, tax=INTEGER)))
    assert compare_call(old, more, {}, validated=False) == []
    for new in tool(), returning(record(["sum"], sum=INTEGER)), returning(record(total=STRING)):
        assert compare_call(old, new, {}, validated=False)


@pytest.mark.parametrize(
    ("description", "successor"),
    [
        ("Read a file. DEPRECATED: Use read_v2 instead.", "read_v2"),
        ("[Deprecated] Reads. Please use the `load` tool.", "load"),
        ("⚠️ **Deprecated** - replaced by load.", "load"),
        ("This tool is deprecated in favor of load.", "load"),
        ("Reads a file (deprecated, use load)", "load"),
        ("Reads.\n@deprecated Call load", "load"),
        ("Deprecated. Use with care.", None),
        ("Lists deprecated packages. Use load to read one.", False),
        ("Deprecated packages are listed. Use load to read one.", False),
        ("Reads.\n\nArgs:\n    x: Deprecated. Use load.", False),
        ("Reads. The `x` argument is deprecated.", False),
    ],
)
def test_a_description_may_deprecate_its_tool(description, successor):
    standing = stated_in({"read": taking(STRING, description=description), "load": tool()}).get(
        "read"
    )
    assert (standing.successor if standing else False) == successor


def test_a_word_diff_shows_what_a_screen_would_hide():
    diff = word_diff("Send a short note", "Send a note\U000e0041\x1b[2J now")
    assert marked(diff) == r"Send a [-short note-] {+note\U000e0041\x1b[2J now+}"


@pytest.mark.parametrize("piece", ["a ", "w{} ", "w{}. ", "e.g. 'a', ", ". ", "(deprecated ", "'"])
@pytest.mark.parametrize("size", [1500, 50_000])
def test_a_huge_description_is_judged_quickly(piece, size):
    text, began = "".join(map(piece.format, range(size))), time.process_time()
    old, new = described(f"In cents {text}", f"In dollars {text}")
    assert compare_call(old, new, {"x": 1})
    assert word_diff(text, f"x {text}") and not stated_in({"t": {"description": f"x{text}"}}).get(
        "u"
    )
    assert time.process_time() - began < 5
