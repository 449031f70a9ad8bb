"""The page's history, search, focus and warnings, in Chromium."""

import signal

import pytest
from playwright.sync_api import expect

from lab.hardware import NodeSpec
from tests.tools.scenes import add_node, admitted, ago, hold_lease, holding, limited_user, report, resident

PHONE = {"width": 390, "height": 700}


@pytest.fixture
def opened(two_teams, ui, page):
    url, process = ui()
    page.goto(url)
    expect(page.locator("article")).to_have_count(2)
    return process


def search(page, text):
    page.get_by_label("Search").fill("")
    page.get_by_label("Search").press_sequentially(text)
    page.keyboard.press("Enter")


def owned(name, workload, **more):
    pod = admitted(name, policy={"memory": "21Gi"}, **more)
    owner = {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "name": workload,
        "uid": workload,
        "controller": True,
    }
    pod["metadata"]["ownerReferences"] = [owner]
    return pod


def test_back_returns_to_the_search_before_and_opens_no_closed_dialog(opened, page):
    page.locator("#namespaces").get_by_role("link", name="team").click()
    search(page, "roomy")
    search(page, "over")
    for close in (lambda: page.keyboard.press("Escape"), page.get_by_role("link", name="Close").click):
        page.locator("article").get_by_role("link", name="team/over").click()
        expect(page.get_by_role("dialog")).to_be_visible()
        close()
        page.wait_for_url("**q=over")
    for text in ("roomy", ""):
        page.go_back()
        expect(page.get_by_label("Search")).to_have_value(text)
        expect(page.get_by_role("dialog")).to_be_hidden()
    expect(page.get_by_label("Namespace")).to_have_value("team")


def test_a_pod_that_its_budget_blocks_is_promised_no_start(opened, kube, page):
    hard = {"limits.gpupack.io/memory": "8Gi"}
    kube.create(
        {
            "kind": "ResourceQuota",
            "metadata": {"name": "small", "namespace": "team"},
            "spec": {"hard": hard, "scopes": ["NotTerminating"]},
        }
    )
    kube.create(admitted("big", policy={"memory": "20Gi"}, namespace="team"))
    expect(page.locator("#waiting")).to_contain_text("more than its namespace's whole budget")
    expect(page.locator("#waiting")).to_contain_text("also needs 20Gi; card 0 has")
    expect(page.locator("#waiting")).not_to_contain_text("starts by itself")
    expect(page.locator("#namespaces tr", has_text="team")).to_contain_text("limits.gpupack.io/memory 8Gi")


def test_a_cordoned_node_is_not_free_and_unknown_use_is_not_zero(opened, kube, page):
    kube.patch("Node", "n2", {"spec": {"unschedulable": True}})
    expect(page.locator("article", has_text="n2")).to_contain_text("cordoned")
    expect(page.locator(".tile", has_text="for new pods")).to_contain_text("7Gi")
    expect(page.locator("#models tbody tr")).to_have_text("NVIDIA L4227Gi10")
    kube.create(NodeSpec("silent", replicas=4).manifest())
    kube.create(admitted("unseen", policy={"memory": "4Gi"}, nodeName="silent"))
    expect(page.locator(".tile", has_text="Used")).to_contain_text(
        "25% of the measured memory; unknown on 1 GPU"
    )
    expect(page.locator("#glance .bar .unknown")).to_have_attribute("title", "Reserved, use unknown: 4Gi")


def test_the_dialog_says_why_it_has_no_such_pod(two_teams, plane, kube, ui, page):
    about = {"kind": "Pod", "name": "gone", "namespace": "default"}
    kube.create(
        {
            "kind": "Event",
            "metadata": {"name": "e"},
            "involvedObject": about,
            "reason": "GpuEvicted",
            "message": "too large",
        }
    )
    url, _ = ui(limited_user(plane, in_default=["pods", "events"]))
    for pod, said in (
        ("team/over", "may not read"),
        ("default/gone", "GpuEvicted: too large"),
        ("foo", "namespace/name"),
    ):
        page.goto(f"{url}&pod={pod}&show=bogus")
        expect(page.get_by_role("dialog")).to_contain_text(said)
    expect(page.get_by_label("Cards to show")).to_have_value("")
    page.evaluate("localStorage.clear()")
    expect(page.locator("#stale")).to_contain_text("needs the token")


def test_on_a_phone_a_dialog_fits_and_a_hung_server_shows_there_and_at_the_nodes(opened, kube, page):
    page.set_viewport_size(PHONE)
    kube.create(owned("web-0", "web"))
    page.locator("#waiting").get_by_role("link").click()
    expect(page.locator("dialog tbody tr")).to_have_count(2)
    assert page.evaluate(
        "[...document.querySelectorAll('dialog .scroll')].every((e) => e.scrollWidth <= e.clientWidth)"
    )

    opened.send(signal.SIGSTOP)
    expect(page.locator("dialog .stale-notice")).to_be_in_viewport()
    page.keyboard.press("Escape")
    page.locator("article").last.scroll_into_view_if_needed()
    expect(page.get_by_role("alert")).to_be_in_viewport()
    expect(page.get_by_role("alert")).not_to_have_text(
        page.get_by_role("alert").text_content()
    )  # its age goes on
    page.set_viewport_size(PHONE | {"width": 320})
    expect(page.get_by_role("columnheader", name="Reclaimable")).to_be_attached()
    assert (
        page.evaluate("document.querySelector('#workloads th:last-child').getBoundingClientRect().right")
        <= 320
    )


def test_cards_to_look_at_and_a_searchs_results_come_into_view(opened, page):
    page.set_viewport_size(PHONE)
    page.get_by_label("Namespace").select_option("default")
    expect(page.locator("#glance")).to_contain_text("The whole cluster")
    page.get_by_role("link", name="1 GPU to look at").click()
    expect(page.locator("#nodes")).to_be_focused()
    expect(page.locator("article", has_text="n2")).to_be_in_viewport()
    page.get_by_label("Cards to show").select_option("")
    search(page, NodeSpec("n1").card_uuid(0))
    expect(page.locator("article", has_text="n1")).to_be_in_viewport()


def test_search_finds_names_as_the_page_prints_them_and_replicas_wait_in_one_row(opened, kube, page):
    for name, workload in (
        ("search-0", "search"),
        ("search-1", "search"),
        ("x-0", "search-v2"),
        ("y-0", "research"),
    ):
        kube.create(owned(name, workload))
    expect(page.locator("#waiting li", has_text="search-0")).to_contain_text("and 1 more pod")
    links = page.locator("#workloads td a")
    for text, found in (
        ("default/research", ["research"]),
        ("y-0", ["research"]),
        ("search", ["search", "search-v2"]),
    ):
        search(page, text)
        expect(links).to_have_text([f"default/{name}" for name in found])
    links.first.click()
    expect(links).to_have_text(["default/search"])


def test_focus_stays_with_its_row_when_the_table_is_sorted_again(opened, kube, page):
    link = page.locator("#workloads").get_by_role("link", name="team/over")
    link.focus()
    expect(page.locator("#workloads td a").first).to_have_text("default/roomy")
    kube.delete("Pod", "roomy", grace=0)
    expect(page.locator("#workloads td a").first).to_have_text("team/over")
    expect(link).to_be_focused()
    kube.delete("Pod", "over", "team", grace=0)
    expect(page.locator("#workloads")).to_be_focused()


def test_an_overrun_is_drawn_and_names_both_pods_and_what_is_not_known_yet_is_said(plane, kube, ui, page):
    hold_lease(plane)
    sizes = ("greedy", 17000, "4Gi"), ("calm", 3000, "12Gi")
    uses = [
        resident(kube, name, "n1", used, policy={"memory": size}, use={"firstUsedAt": ago(5)})
        for name, used, size in sizes
    ]
    report(kube, add_node(kube, replicas=4), holding(*uses))
    page.goto(ui()[0])
    expect(page.locator(".card > .bar .over")).to_have_attribute("title", "Over its size: 12.6Gi")
    expect(page.locator("article li", has_text="calm")).to_contain_text("at risk")
    expect(page.locator("#workloads tr", has_text="greedy")).to_contain_text("over size")
    expect(page.locator("#workloads tr", has_text="calm")).to_contain_text("not yet?")
    page.locator("article").get_by_role("link", name="greedy").click()
    for words in ("at risk", "the allocations of default/calm may fail", "looks like preallocation"):
        expect(page.get_by_role("dialog")).to_contain_text(words)
