"""`gpupack ui` in Chromium, against a real API server."""

from playwright.sync_api import expect

from lab.hardware import NodeSpec
from lab.manifests import pod
from tests.rigs.static import add_static_nodes
from tests.tools.scenes import (
    add_node,
    admitted,
    hold_lease,
    limited_user,
    report,
    resident,
    set_status,
)

HOSTILE = "<img src=x onerror=window.pwned=1>"


def test_it_shows_cards_teams_and_what_could_be_had_back_and_keeps_filters_in_the_url(two_teams, ui, page):
    url, _ = ui()
    page.goto(url)

    bar = page.locator("article", has_text="n1").get_by_role("img").first
    parts = "Used: 2Gi. Reserved, not in use: 10Gi. Used outside pods: 3Gi. Free: 7Gi"
    expect(bar).to_have_accessible_name(parts)
    expect(page.locator("#namespaces tr", has_text="default")).to_contain_text("2Gi12Gi40Gi")
    expect(page.locator("#workloads tr", has_text="roomy")).to_contain_text("12Gi2Gi2Gi10Gi2.25Gi9.8Gi")
    expect(page.locator(".tile", has_text="Could be had back")).to_contain_text("9.8Gi")

    page.keyboard.press("/")
    page.keyboard.type("OVER")
    expect(page.locator("article h3")).to_have_text(["n2"])
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("OVER")
    expect(page.locator("article h3")).to_have_text(["n2"])

    link = page.locator("article").get_by_role("link", name="team/over")
    link.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("gone over its size")
    page.keyboard.press("Escape")
    expect(page).to_have_url(f"{url.partition('?')[0]}?q=OVER")
    with page.expect_response("**/api/overview"):
        pass
    expect(link).to_be_focused()

    for query, nodes in (("namespace=default", ["n1"]), ("show=trouble", ["n2"]), ("q=none-such", [])):
        page.goto(f"{url}&{query}")
        expect(page.locator("#nodes")).to_be_visible()
        expect(page.locator("article h3")).to_have_text(nodes)


def test_it_fits_a_phone_and_follows_the_dark_theme(two_teams, ui, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(ui()[0])
    expect(page.locator("article")).to_have_count(2)
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")

    page.emulate_media(color_scheme="dark")

    expect(page.locator("body")).not_to_have_css("background-color", light)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_text_from_the_cluster_is_shown_as_text(plane, kube, ui, page):
    hold_lease(plane)
    spec = add_node(kube, cards=2)
    use = resident(kube, "placed", "n1", 100, annotations={"gpupack.io/placement": HOSTILE})
    report(kube, spec, {"model": HOSTILE, "pods": [use]}, {"healthy": False, "problem": HOSTILE})
    kube.create(admitted("odd", policy={"memory": HOSTILE}))
    url, _ = ui()

    page.goto(f"{url}&pod=default/placed")

    for part in ("dialog", "#waiting", "article .line >> nth=0", "article p.bad"):
        expect(page.locator(part)).to_contain_text(HOSTILE)
    assert page.locator("main img, dialog img").count() == 0
    assert page.evaluate("window.pwned") is None


def test_a_user_of_one_namespace_sees_their_pods_and_budget_and_no_others(plane, kube, two_teams, ui, page):
    kube.create(admitted("queued", policy={"memory": "20Gi"}))
    said = "0/2 nodes are available: 2 node(s) had too little free GPU memory."
    set_status(kube, "queued", conditions=[{"type": "PodScheduled", "status": "False", "message": said}])

    page.goto(ui(limited_user(plane, in_default=["pods", "resourcequotas"]))[0])

    expect(page.locator("#waiting")).to_contain_text("It waits for GPU memory")
    expect(page.locator("#pods")).to_contain_text("default/roomy")
    expect(page.locator("#namespaces tbody tr")).to_have_text(["default 1 waiting?12Gi40Gi"])
    expect(page.get_by_role("status")).to_have_text("Live")


def test_it_says_when_it_is_stale_and_recovers_from_a_restart_of_the_api_server(plane, kube, ui, page):
    url, process = ui()
    page.goto(url)
    expect(page.locator("#nodes")).to_contain_text("No node has GPUs")

    plane.api_server.kill()
    expect(page.get_by_role("alert")).to_contain_text("can't reach the API server")
    plane.restart_api_server()
    add_static_nodes(kube, [NodeSpec(f"n{number:02}") for number in range(25)])

    expect(page.get_by_role("status")).to_have_text("Live")
    expect(page.locator("#nodes h2")).to_have_text("Nodes 25")
    page.locator("#nodes").get_by_role("link", name="Next").click()
    expect(page.locator("article h3")).to_have_text(["n24"])

    process.kill()
    expect(page.get_by_role("alert")).to_contain_text("gpupack ui is not answering")
    expect(page.locator("article h3")).to_have_text(["n24"])


def test_it_follows_a_pod_from_waiting_to_running_without_a_reload(installed, fleet, kube, ui, page):
    node = fleet.add(NodeSpec("n1", replicas=4))
    kube.create(pod("first", policy={"memory": "16Gi"}, uses_mib=15_000))
    fleet.running("first")
    page.goto(ui()[0])
    page.evaluate("window.sameDocument = true")

    kube.create(pod("second", policy={"memory": "10Gi"}, uses_mib=9216))
    expect(page.locator("#waiting li", has_text="default/second")).to_contain_text("It waits for GPU memory")
    node.finish("first")

    expect(page.locator("article .pods li")).to_have_text(["default/second9Gi / 10Gi"])
    expect(page.locator("#waiting")).to_have_count(0)
    assert page.evaluate("window.sameDocument")
