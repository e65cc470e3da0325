"""The table macro in a browser: sorting, searching and printing."""

import pandas as pd

from neurodx.reports.page import _get_environment

PAGE = """{% extends "base.html" %}{% import "parts.html" as parts %}
{% block style %}{{ parts.style() }}{% endblock %}
{% block body %}<details{{ " open" if is_open }}><summary>Table</summary>
{{ parts.table(frame, "Name", sortable=True) }}</details>{% endblock %}"""
ASCENDING = [
    "-12",
    "\N{MINUS SIGN}0.3",
    "2e-05",
    "< 0.001",
    "0.001",
    "0.5 (0.4 to 0.6)",
    "+9",
    "1,234",
]


def show_table(page, frame, is_open=True):
    page.set_content(_get_environment().from_string(PAGE).render(frame=frame, is_open=is_open))


def test_columns_sort_as_numbers_with_blanks_last_by_mouse_and_keyboard(browser_page):
    values = ["", *ASCENDING[1::2], "n/a", *ASCENDING[::2]]
    names = [f"sub-{number}" for number in range(14, 4, -1)]
    show_table(browser_page, pd.DataFrame({"p": values}, names))
    first, second = browser_page.locator("thead th").all()
    second.click()
    assert browser_page.locator("td").all_inner_texts() == [*ASCENDING, "", "n/a"]
    assert second.get_attribute("aria-sort") == "ascending"
    second.get_by_role("button").press("Enter")
    assert browser_page.locator("td").all_inner_texts() == [*ASCENDING[::-1], "n/a", ""]
    assert second.get_attribute("aria-sort") == "descending"
    first.get_by_role("button").press("Space")
    assert browser_page.locator("tbody th").all_inner_texts() == names[::-1]
    assert second.get_attribute("aria-sort") is None


def test_a_search_covers_undisplayed_rows_and_is_stated_in_print(browser_page, print_page):
    show_table(browser_page, pd.DataFrame({"value": range(250)}).rename(lambda n: f"<b>Row{n}"))
    assert browser_page.locator("tbody tr:visible").count() == 200
    assert print_page("A4").count("<b>Row") == 250
    browser_page.get_by_role("searchbox").fill("<b>row24")
    assert browser_page.locator("tbody tr:visible").count() == 11
    assert 'Filtered: 11 of 250 rows contain "<b>row24".' in print_page("A4")
    browser_page.get_by_role("searchbox").fill("")
    browser_page.get_by_text("Show all").click()
    assert browser_page.locator("tbody tr:visible").count() == 250
    assert browser_page.get_by_role("status").inner_text() == ""


def test_a_wide_table_in_closed_details_prints_whole(browser_page, print_page):
    columns = {
        f"Sensitivity to {'LongClassName' * 3}{n}": f"0.{n}5 (0.1 to 0.9)" for n in range(14)
    }
    show_table(browser_page, pd.DataFrame(columns, ["x" * 150]), is_open=False)
    for text in map(print_page, ("A4", "Letter")):
        assert all(value.split()[0] in text.split() for value in columns.values())
        assert all(name.replace(" ", "") in "".join(text.split()) for name in [*columns, "x" * 150])
