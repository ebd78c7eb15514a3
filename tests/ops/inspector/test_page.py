"""The inspector's page, in headless Chromium."""

import re

import pytest
from playwright.sync_api import expect

from actorhost.blocking import open_host
from actorhost.ops.inspector import api
from tests.cli.across.scene import DEPOT
from tests.ops.inspector.scene import MARKUP, Shop, inspecting

expect.set_options(timeout=20_000)

POLL_OFTEN = "const later = setTimeout; window.setTimeout = (then, ms) => later(then, ms / 20)"


@pytest.fixture
def page(context):
    page, complaints = context.new_page(), []
    page.add_init_script(POLL_OFTEN)
    page.on("console", lambda message: "Content Security Policy" in message.text and complaints.append(message.text))
    yield page
    assert complaints == []


def follow(page, name):
    page.get_by_role("link", name=name).first.dispatch_event("click")


def go_to(page, name):
    page.get_by_label("Go to an object").fill(name)
    page.keyboard.press("Enter")


def test_a_failed_run_leads_to_its_timeline_and_a_long_sleep_hides_no_short_step(page, stopped):
    page.goto(stopped.url)
    expect(page.get_by_role("status")).to_contain_text("No host is running")
    expect(page.locator("tr", has_text="order-1")).to_contain_text("step 'ship sold out' failed")
    follow(page, "order-1")
    expect(page.locator(".step .tries")).to_have_text(["✕✕✓", "✕"])
    expect(page.locator(".step[open] pre")).to_contain_text("raise NonRetryableError(text)")
    page.reload()
    expect(page.locator("h1")).to_have_text("order-1failed")

    follow(page, "Upcoming wakes")
    expect(page.locator("tbody tr")).to_have_text([re.compile(r"alice.*in 14 d")])
    follow(page, "Waiting runs")
    follow(page, "order-2")
    expect(page.locator(".step bdi")).to_have_text(["quick", "cooling-off"])
    quick, sleep = (page.locator(f".step .bar.{look}").bounding_box()["width"] for look in ("completed", "ahead"))
    assert 10 < quick < sleep


def test_markup_in_names_errors_and_values_stays_text(page, stopped):
    page.goto(stopped.url)
    go_to(page, MARKUP)
    expect(page.locator("[data-key=keys] td")).to_have_text([MARKUP, f'["{MARKUP}", {2**63 - 1}, "\\u202e"]'])
    expect(page.locator("h1")).to_have_text(MARKUP)
    assert page.locator("main img, main b").count() == 0
    follow(page, MARKUP)
    expect(page.locator(".step bdi")).to_have_text(["charge", f"ship {MARKUP}"])
    expect(page.locator(".step[open] .failure p")).to_have_text(f"NonRetryableError: {MARKUP}")
    assert page.locator("main img, main b").count() == 0


def test_objects_and_steps_come_a_page_at_a_time(page, stopped, monkeypatch):
    monkeypatch.setattr(api, "SHOWN_ROWS", 3)
    page.goto(f"{stopped.url}#objects?namespace=Shop")
    names, pages = page.locator("td a"), []
    for count in (3, 3, 1):
        if pages:
            follow(page, "Next")
            expect(names.first).not_to_have_text(pages[-1][0])
        expect(names).to_have_count(count)
        pages.append(names.all_text_contents())
    assert {name for each in pages for name in each} == {"alice", MARKUP, *(f"customer-{n}" for n in range(5))}
    assert page.get_by_role("link", name="Next").count() == 0
    follow(page, "Previous")
    expect(names).to_have_text(pages[1])

    go_to(page, "alice")
    follow(page, "import")
    expect(page.locator(".step bdi")).to_have_text(["row:3", "row:4"])
    follow(page, "Previous")
    expect(page.locator(".step bdi")).to_have_text(["row:0", "row:1", "row:2"])


def test_changes_in_a_live_host_appear_without_a_reload(page, tmp_path):
    with open_host(tmp_path, [Shop]) as host, inspecting(tmp_path) as inspector:
        page.goto(inspector.url)
        expect(page.locator("main")).to_contain_text("There are no failed runs")
        bob = host.get(Shop, "bob")
        host.call(bob.finish, "doomed", "order-9", "sold out")
        follow(page, "order-9")
        page.locator(".step summary").first.click()
        host.call(host.get(Shop, "carol").linger)
        expect(page.get_by_role("link", name="Awake")).to_have_text("Awake2")
        expect(page.locator(".step[open]")).to_have_count(2)

        follow(page, "Awake")
        expect(page.locator("tbody tr")).to_have_text([re.compile("carol.*background work"), re.compile("bob.*idle")])
        host.kill(host.get(Shop, "carol"))
        host.close()
        expect(page.locator("main")).to_contain_text("No host is running")
    expect(page.get_by_role("status")).to_contain_text("Cannot reach the inspector")


def test_links_lead_between_parents_and_children_and_to_what_is_being_undone(page, scene):
    with inspecting(scene) as inspector:
        page.goto(f"{inspector.url}#run?namespace=Shop&id=shop&run=parent")
        follow(page, DEPOT)
        expect(page.locator("h1")).to_contain_text("child_")
        follow(page, "Shop shop parent")
        expect(page.locator("h1")).to_have_text("parentwaiting")

        expect(page.get_by_role("link", name="Compensating runs")).to_have_text("Compensating runs3")
        follow(page, "Compensating runs")
        follow(page, "unrefunded")
        expect(page.locator(".step .took")).to_contain_text(["registered", "waiting", "completed"])

        page.goto(f"{inspector.url}#object?namespace=Shop&id=gone")
        expect(page.locator(".notice")).to_contain_text("deleted, and is still delivering")
        expect(page.locator("[data-key=messages] tbody tr").first).to_contain_text('send note()"first", count=2held')
