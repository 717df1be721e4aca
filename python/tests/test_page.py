"""A plan's page in Chromium. Every page is made afresh, and planning for CUDA needs no GPU."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sinograph as sg

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

HOSTILE = [
    "</script><img src=x onerror=alert(1)>",
    "<!--<script>",
    "\"double\" 'single' `${back}` &amp; \\",
    "PLAN_JSON PAGE_SCRIPT PAGE_STYLE",
    "long" * 60,
]


def planned(folder, *options, degrees=360):
    """The page that the command makes for a cone beam and a volume of 128^3."""
    np.lib.format.open_memmap(folder / "b.npy", "w+", np.float32, (60, 128, 128))
    (folder / "scan.toml").write_text(
        'projections = "b.npy"\n[geometry]\nbeam = "cone"\npixel_mm = 1\nsource_to_axis_mm = 300\n'
        f"source_to_detector_mm = 600\nangles_deg = {{ start = 0, step = {degrees / 60} }}\n"
    )
    command = [Path(sys.executable).with_name("sinograph"), "plan", folder / "scan.toml", "--format=html"]
    return subprocess.run([*command, *options], stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


@pytest.fixture(scope="module")
def sirt(tmp_path_factory):
    options = "--algorithm=sirt", "--device=cuda", "--memory-budget=1GiB", "--streams=3"
    return planned(tmp_path_factory.mktemp("sirt"), *options)


@pytest.fixture(scope="module")
def two_devices(tmp_path_factory):
    options = "--algorithm=asd-pocs", "--device=cuda:0,1", "--memory-budget=8MiB", "--streams=3"
    return planned(tmp_path_factory.mktemp("two_devices"), *options, "--disable-pass=shard")


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    options = "--algorithm=os-sart", "--device=cuda:0,1,2", "--memory-budget=1GiB"
    return planned(tmp_path_factory.mktemp("shards"), *options)


def chain(links):
    """A function with about one step for each link, as a sum ends its kernel."""

    @sg.jit
    def function(x):
        for _ in range(links):
            x = sg.sin(x / x.sum())
        return x

    return function


@pytest.fixture(scope="module")
def short():
    return chain(7).plan(np.ones((4, 8, 8))).to_html()


@pytest.fixture(scope="module")
def long():
    return chain(2000).plan(np.ones((4, 8, 8))).to_html()


@pytest.fixture(scope="module")
def hostile():
    def body(iteration, state):
        for name, x in zip(HOSTILE, state, strict=True):
            iteration.report(name, x.sum())
        return [sg.sin(x).named(name) for name, x in zip(HOSTILE, state, strict=True)]

    # A file's name reaches the page too, in the lines that made each step.
    code = "lambda x: sg.iterate(3, [x + k for k in range(count)], body)"
    function = eval(compile(code, "<img src=x>.py", "eval"), {"sg": sg, "body": body, "count": len(HOSTILE)})
    return sg.jit(function).plan(np.ones((4, 8, 8)))


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Opens HTML from a file. The test fails on any error, dialog or request for something else."""
    page, path, faults = browser.new_page(), tmp_path / "plan.html", []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda request: request.url.startswith(path.as_uri()) or faults.append(request.url))

    def show(html, width=1200, fragment=""):
        path.write_text(html, encoding="utf-8")
        page.set_viewport_size({"width": width, "height": 900})
        page.goto(path.as_uri() + fragment)
        return page

    yield show
    page.close()
    assert not faults


def data_of(html):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', html)[1])


def steps_where(plan, condition):
    found = [number for number, step in enumerate(plan["steps"]) if condition(step)]
    assert found
    return found


def chosen(page):
    return int(re.match(r"Step (\d+):", page.locator("#title").text_content())[1])


def go_to(page, number):
    page.evaluate("number => { location.hash = `step-${number}` }", number)
    expect(page.locator("#title")).to_contain_text(f"Step {number}:")


def table_order(page):
    return [int(text) for text in page.locator("#cost-rows td:first-child").all_text_contents()]


def middle(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2


def is_in_view(page, selector):
    """Whether it lies between the labels and the timeline's right edge."""
    labels, chart = (page.locator(name).bounding_box() for name in ("#lane-names", "#chart"))
    return labels["x"] + labels["width"] < middle(page.locator(selector)) < chart["x"] + chart["width"]


def overflow(page, selector):
    return page.locator(selector).evaluate("element => element.scrollWidth - element.clientWidth")


@pytest.mark.parametrize("name", ["short", "sirt", "two_devices", "shards", "long"])
def test_every_step_is_drawn_and_listed_at_800_pixels(show, request, name):
    html = request.getfixturevalue(name)
    page, plan = show(html, width=800), data_of(html)
    assert html.startswith("<!doctype html>")
    expect(page.locator("h1")).to_have_text(plan["summary"])
    assert page.locator(".step").count() == len(table_order(page)) == len(plan["steps"])
    assert overflow(page, "html") == 0
    assert is_in_view(page, ".step.chosen")


def test_ten_steps_need_no_scrolling(show, short):
    page = show(short)
    assert page.locator(".step").count() == 10
    assert overflow(page, "#chart") == 0
    expect(page.locator("#fold-all")).to_be_disabled()


def test_2000_steps_fit_and_the_overview_leads_to_any(show, long):
    page = show(long)
    count = page.locator(".step").count()
    assert count >= 2000
    overview = page.locator("#overview")
    overview.click(position={"x": overview.bounding_box()["width"] / 2, "y": 20})
    assert is_in_view(page, f"#box-{count // 2}")
    assert middle(page.locator("#window")) == pytest.approx(middle(overview), abs=5)
    page.click("#zoom-fit")
    assert overflow(page, "#chart") == 0
    assert is_in_view(page, "#box-10") and is_in_view(page, f"#box-{count - 10}")


def test_zoom_keeps_the_chosen_step_in_place(show, two_devices):
    page = show(two_devices)
    box = page.locator(".step.chosen")
    place, width = middle(box), box.bounding_box()["width"]
    page.click("#zoom-in")
    assert box.bounding_box()["width"] > width and middle(box) == pytest.approx(place, abs=2)
    page.press("#chart", "-")
    assert box.bounding_box()["width"] == pytest.approx(width, abs=1)


def test_the_table_sorts_and_chooses(show, sirt):
    page, steps = show(sirt), data_of(sirt)["steps"]

    def column(key):
        return [steps[number][key] for number in table_order(page)]

    assert column("estimated_seconds") == sorted(column("estimated_seconds"), reverse=True)
    assert chosen(page) == table_order(page)[0]
    for key in "bytes", "launches", "work":
        for falling in True, False:
            page.locator("#costs").get_by_role("button", name=key).click()
            assert column(key) == sorted(column(key), reverse=falling)
    page.locator("#cost-rows tr").nth(2).click()
    assert chosen(page) == table_order(page)[2]
    page.press("#costs", "ArrowDown")
    assert chosen(page) == table_order(page)[3]
    assert "measured" not in page.locator("#cost-headings").text_content()


def test_a_profile_puts_measured_times_beside_the_estimates(show):
    html = chain(3).profile(np.ones((16, 64, 64))).to_html()
    page, steps = show(html), data_of(html)["steps"]
    for part in "#totals", "#cost-headings", "#facts":
        expect(page.locator(part)).to_contain_text("measured")
        expect(page.locator(part)).to_contain_text("estimated", ignore_case=True)
    times = [steps[number]["measured_seconds"] or 0 for number in table_order(page)]
    assert times == sorted(times, reverse=True) and times[0] > 0


def test_lanes_name_their_device_and_labels_stay(show, two_devices):
    page = show(two_devices)
    names = page.locator(".lane-name")
    expect(names).to_have_text([f"device {d}, stream {s}" for d in range(2) for s in range(3)])
    places = set()
    for key in "Home", "End":
        page.press("#chart", key)
        places.add((middle(names.first), middle(page.locator(".map .label").last)))
    assert overflow(page, "#chart") > 5000 and len(places) == 1


def test_exchanges_and_host_copies_stand_out(show, two_devices):
    page, plan = show(two_devices), data_of(two_devices)
    exchanges = steps_where(plan, lambda step: step["traffic"] and step["traffic"]["between_devices"])
    marked = page.locator(".step.exchanges").evaluate_all("boxes => boxes.map(box => box.id)")
    assert marked == [f"box-{number}" for number in exchanges]
    step = plan["steps"][exchanges[-1]]
    go_to(page, exchanges[-1])
    expect(page.locator("#title")).to_contain_text(f"on device {step['device']}, stream {step['stream']}")
    expect(page.locator("#facts")).to_contain_text(f"between devices, with device {1 - step['device']}")
    go_to(page, steps_where(plan, lambda step: step["traffic"] and step["traffic"]["host"])[-1])
    expect(page.locator(".step.chosen")).to_contain_text("↕")
    expect(page.locator("#facts")).to_contain_text("the host")


def test_a_message_names_its_sender(show, shards):
    page, plan = show(shards), data_of(shards)
    received = steps_where(plan, lambda step: step["kind"] == "receive")
    assert page.locator(".step.exchanges").count() == len(received) > 0
    go_to(page, received[-1])
    (sender,) = plan["steps"][received[-1]]["peers"]
    expect(page.locator("#facts")).to_contain_text(f"between devices, with device {sender}")


def test_waits_for_the_trip_before_are_told_apart(show, two_devices):
    page, plan = show(two_devices), data_of(two_devices)
    for selector, key in ("path.wait", "waits"), ("path.previous", "waits_previous_trip"):
        assert page.locator(selector).count() == sum(len(step[key]) for step in plan["steps"])
    number = steps_where(plan, lambda step: step["waits_previous_trip"])[0]
    awaited = plan["steps"][number]["waits_previous_trip"][0]
    go_to(page, number)
    page.locator("#facts dd", has_text=f"step {awaited} in the trip before").get_by_role("link").click()
    assert chosen(page) == awaited


def test_a_loop_has_barriers_and_a_nest_of_tiles_has_them_only_outside(show, sirt, two_devices):
    page, (loop,) = show(sirt), data_of(sirt)["loops"]
    before, after = (middle(barrier) for barrier in page.locator("#lanes .barrier").all())
    inside = [n for n, box in enumerate(page.locator(".step").all()) if before < middle(box) < after]
    assert inside == list(range(loop["first_step"], loop["last_step"] + 1))

    page, loops = show(two_devices), data_of(two_devices)["loops"]
    assert page.locator("#lanes .each-trip").count() == sum(not loop["over_tiles"] for loop in loops)
    assert page.locator("#lanes .each-trip").count() < page.locator(".barriers").count() < len(loops)


def test_each_place_has_its_peak_and_all_that_is_alive_there(show, two_devices):
    page, plan = show(two_devices), data_of(two_devices)
    expect(page.locator(".map .label b")).to_have_text(["device 0", "device 1", "host"])

    def check_list(index, place, number):
        results = (result for step in plan["steps"][: number + 1] for result in step["results"])
        latest = {result["buffer"]: result["label"] for result in results if ":" in result["label"]}
        alive = [
            latest.get(id, buffer["label"])
            for id, buffer in enumerate(plan["buffers"])
            if buffer["first_step"] <= number <= buffer["last_step"]
            and any(chunk["place"] == place for chunk in buffer["chunks"])
        ]
        listed = page.locator(".place").nth(index).locator("td:first-child").all_text_contents()
        assert sorted(listed) == sorted(alive)

    for index, memory in enumerate(plan["memory"]):
        row, box = page.locator(".map").nth(index), page.locator(f"#box-{memory['peak_step']}")
        assert middle(row.locator(".peak")) == pytest.approx(middle(box), abs=2)
        check_list(index, memory["place"], memory["peak_step"])
        # On a scale of its own, the highest buffer is near the top.
        top = row.locator(".block").evaluate_all("all => Math.min(...all.map(block => block.offsetTop))")
        assert top > -2 and (top < 4 or memory["place"] == "host")
    page.check("#at-step")
    go_to(page, 9)
    for index, memory in enumerate(plan["memory"]):
        check_list(index, memory["place"], 9)


def test_a_buffer_that_is_updated_in_place_has_the_name_of_what_it_holds(show, sirt):
    page, plan = show(sirt), data_of(sirt)
    page.check("#at-step")
    made = {result["label"]: id for id, step in enumerate(plan["steps"]) for result in step["results"]}
    weights = next(label for label in made if label.endswith(":ray_weights"))
    lengths = weights.replace("weights", "lengths")
    for number, label in [(made[lengths], lengths), (made[weights], weights), (made[weights] + 1, weights)]:
        go_to(page, number)
        assert label in page.locator(".place td:first-child").all_text_contents()
    go_to(page, made[weights])
    expect(page.locator("#facts")).to_contain_text(re.compile(f"reads.*{lengths} .*writes.*{weights} "))
    expect(page.get_by_title(f"{lengths} → {weights}")).to_have_count(1)


def test_a_kernel_colours_only_its_own_devices_memory(show, two_devices):
    page, plan = show(two_devices), data_of(two_devices)
    go_to(page, steps_where(plan, lambda step: step["family"] and step["device"] == 1)[0])
    coloured = [row.locator(".read, .written").count() > 0 for row in page.locator(".map").all()]
    assert coloured == [False, True, False]


def test_loops_fold_and_a_link_unfolds_them(show, two_devices):
    page, plan = show(two_devices), data_of(two_devices)
    boxes, count, number = page.locator(".step"), len(plan["steps"]), chosen(page)
    page.press("#chart", "f")
    once = boxes.count()
    page.press("#chart", "f")
    assert boxes.count() <= once < count
    for _ in range(2):
        page.press("#chart", "Enter")
    assert (boxes.count(), chosen(page)) == (count, number)

    page.click("#fold-all")
    assert page.locator(".loop").count() == sum(loop["depth"] == 0 for loop in plan["loops"])
    page.locator(".loop button", has_text="for i0").last.click()
    expect(page.locator(".loop button", has_text="for i0").last).to_have_attribute("aria-expanded", "true")
    expect(page.locator("#chart")).to_be_focused()
    go_to(page, number + 1)
    expect(page.locator(".step.chosen")).to_contain_text(f"{number + 1} ")
    page.click("#unfold-all")
    assert boxes.count() == count


def test_a_link_opens_at_its_step_and_the_address_follows(show, two_devices):
    page = show(two_devices, fragment="#step-40")
    assert chosen(page) == 40 and is_in_view(page, "#box-40")
    page.click("#box-41")
    expect(page).to_have_url(re.compile("#step-41$"))


@pytest.mark.parametrize("fragment", ["#step-99999", "#step-length", "#other"])
def test_a_link_to_no_step_opens_at_the_costliest(show, sirt, fragment):
    page = show(sirt, fragment=fragment)
    assert chosen(page) == table_order(page)[0]


def test_arrows_move_between_steps_and_lanes(show, sirt):
    page, plan = show(sirt), data_of(sirt)
    last = len(plan["steps"]) - 1
    moves = [("End", last), ("ArrowRight", last), ("ArrowLeft", last - 1), ("Home", 0), ("ArrowRight", 1)]
    for key, number in moves:
        page.press("#chart", key)
        assert chosen(page) == number and is_in_view(page, ".step.chosen")
    second_lane = steps_where(plan, lambda step: step["stream"] == 1)
    go_to(page, steps_where(plan, lambda step: step["stream"] == 0)[0])
    page.press("#chart", "ArrowDown")
    assert chosen(page) == second_lane[0]
    page.press("#chart", "Shift+ArrowRight")
    assert chosen(page) == second_lane[:2][-1]


def test_tab_reaches_the_source_which_opens_at_the_fused_code(show, sirt):
    page = show(sirt)
    number = chosen(page)
    step, source = data_of(sirt)["steps"][number], page.locator("#source")

    def fused_offset():
        return page.locator("#fused").bounding_box()["y"] - source.bounding_box()["y"]

    page.focus("#chart")
    for _ in range(len(step["waits"]) + 3):
        page.keyboard.press("Tab")
    expect(source).to_be_focused()
    assert chosen(page) == number and 0 <= fused_offset() < 50
    lines = page.locator("#fused").text_content().splitlines()
    assert lines == step["source"].rstrip().splitlines()[step["fused_line"] - 1 :]
    page.press("#to-top", "Enter")
    assert fused_offset() > 500
    page.press("#to-fused", "Enter")
    assert 0 <= fused_offset() < 50
    page.press("#source", "Escape")
    expect(page.locator("#chart")).to_be_focused()
    page.keyboard.press("s")
    expect(source).to_be_focused()


def test_details_say_why_each_result_is_stored_and_name_the_nan_check(show, sirt):
    page, plan = show(sirt), data_of(sirt)
    number = steps_where(plan, lambda step: any(result["checked"] for result in step["results"]))[0]
    go_to(page, number)
    step, facts = plan["steps"][number], page.locator("#facts")
    for result in step["results"]:
        expect(facts).to_contain_text(f"{result['label']} is stored because {result['stored_because']}")
    expect(facts).to_contain_text("NaN check")
    expect(facts).to_contain_text(step["lines"][0])


def test_warnings_are_shown(show, tmp_path):
    html = planned(tmp_path, "--device=cuda", "--memory-budget=1GiB", degrees=90)
    warnings = data_of(html)["warnings"]
    assert warnings
    expect(show(html).locator("#warnings li")).to_have_text(warnings)


def test_hostile_names_stay_text(show, hostile):
    html = hostile.to_html()
    # Only Rust can add a warning of its own to a graph.
    warnings = json.dumps(HOSTILE).replace("<", "\\u003c")
    html = re.sub(r'"warnings": ?\[\]', lambda _: f'"warnings":{warnings}', html)
    page, plan = show(html, width=800), data_of(html)
    assert page.locator("#warnings li").all_text_contents() == HOSTILE
    assert {buffer["name"] for buffer in plan["buffers"]} >= set(HOSTILE)
    assert plan["loops"][0]["watches"] in page.locator(".loop").text_content()
    page.check("#at-step")
    seen = ""
    for number, step in enumerate(plan["steps"]):
        go_to(page, number)
        assert page.locator("#text").text_content() == step["text"]
        assert page.locator("img").count() == 0 and overflow(page, "html") == 0
        seen += page.locator("#panels").text_content()
    assert all(buffer["label"] in seen for buffer in plan["buffers"])
    assert "<img src=x>.py:1" in seen
    assert page.locator("script").count() == 2


def test_a_notebook_shows_it_and_links_stay_in_the_frame(show, hostile):
    page = show(f'<!doctype html><meta charset="utf-8">{hostile._repr_html_()}', width=900)
    frame, plan = page.frame_locator("iframe"), json.loads(hostile.to_json())
    expect(frame.locator(".step")).to_have_count(len(plan["steps"]))
    frame.locator("#chart").press("End")
    assert chosen(frame) == len(plan["steps"]) - 1
    frame.locator("#alive a").first.click()
    expect(frame.locator("#title")).to_contain_text(f"Step {plan['memory'][0]['peak_step']}:")
    assert [each.url for each in page.frames[1:]] == ["about:srcdoc"] and "#" not in page.url
