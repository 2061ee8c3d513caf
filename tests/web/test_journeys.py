"""The studio and the page of `netsharp serve`, in Chromium."""

import io
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
from decisions.tables import prices
from PIL import Image
from playwright.sync_api import expect

import netsharp as ns
from netsharp.api.models import load
from netsharp.model import Model, Schema
from netsharp.model.predictor import PREDICTION, PROBABILITIES, SCORES, Predictor

pytestmark = [pytest.mark.linux("Chromium"), pytest.mark.slow]
MARKUP = "<img src=x onerror=alert(1)>"


def go(page, step):
    page.get_by_role("navigation").get_by_role("link", name=re.compile(f"^{step}")).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(step)


def choose_file(page, name, content):
    page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "", "buffer": content})


def train(page):
    page.get_by_role("button", name="Train").click()
    expect(page.get_by_role("status")).to_have_text("Done")


def assert_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 1280, "height": 800})


def tab_to(page, target):
    for _ in range(40):
        target.wait_for()
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    raise AssertionError(f"Tab never reaches {target}")


def test_digits_from_data_to_a_drawing_by_keyboard_alone(studio, page, tmp_path):
    def press(role, name):
        tab_to(page, page.get_by_role("main").get_by_role(role, name=name))
        page.keyboard.press("Enter")

    page.goto(str(studio.base_url))
    press("button", "Use the demo digits")
    expect(page.locator(".samples img")).to_have_count(24)
    assert_fits_a_phone(page)
    press("link", "Choose a network")
    expect(page.locator(".diagram")).to_contain_text("7,510 weights in all")

    tab_to(page, page.get_by_role("textbox", name="Net# script"))
    page.keyboard.press("Control+End")
    page.keyboard.type("hidden X [3] relu from H all;")
    expect(page.locator(".cm-lintRange-error")).to_have_text("relu")
    expect(page.get_by_role("list", name="Problems")).to_contain_text("Net# calls it rlinear")
    expect(page.locator(".token-keyword").first).to_have_text("input")
    assert_fits_a_phone(page)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text("no activation function is named `relu`")

    press("button", "Edit as a new run")
    press("button", "Convolutional")
    expect(page.locator(".diagram")).to_contain_text("convolve 3")
    expect(page.get_by_text("No problems")).to_be_visible()
    expect(page.get_by_role("button", name="Train")).to_be_enabled()
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("status")).to_have_text("Done")
    page.reload()
    expect(page.locator(".runs tbody tr")).to_contain_text([re.compile(r"Run 2.*%.*Done"), "Failed"])
    assert_fits_a_phone(page)

    press("link", "See the results")
    assert float(page.locator(".tile.lead b").inner_text().rstrip("%")) > 95
    expect(page.locator(".confusion tbody tr")).to_have_count(10)
    expect(page.locator(".filters img")).to_have_count(32)
    assert_fits_a_phone(page)

    press("link", "Try it")
    tab_to(page, page.get_by_role("application"))
    seven = ["ArrowLeft"] * 4 + ["Space"] + ["ArrowRight"] * 8 + ["ArrowDown", "ArrowDown", "ArrowLeft"] * 6
    for key in seven:
        page.keyboard.press(key)
    expect(page.locator(".verdict b")).to_have_text("7")
    assert_fits_a_phone(page)
    with page.expect_download() as download:
        press("link", "Model file")
    assert load(download.value.path()).schema.classes == tuple("0123456789")


def test_a_table_with_names_that_look_like_markup(studio, page):
    sizes = np.random.default_rng(0).uniform(1, 9, 200)
    lines = [
        f"{size:.2f},{[MARKUP, 'plain'][at % 2]},{10 * size + 30 * (at % 2):.2f}"
        for at, size in enumerate(sizes)
    ]
    page.goto(str(studio.base_url))
    choose_file(page, f"{MARKUP}.csv", "\n".join([f"size,{MARKUP},price", *lines]).encode())
    page.get_by_label("Label").select_option(label="price")
    expect(page.get_by_label(f"Kind of {MARKUP}").locator("option:checked")).to_have_text("Category")
    assert_fits_a_phone(page)
    go(page, "Network")
    expect(page.get_by_label("Optimiser").locator("option")).to_contain_text(["Default", "AdamW", "SGD"])
    page.get_by_text("Linear SVM").click()
    expect(page.get_by_role("alert")).to_contain_text("An SVM predicts classes")
    expect(page.get_by_role("button", name="Train")).to_be_disabled()
    page.get_by_text("Linear", exact=True).click()
    train(page)

    go(page, "Results")
    expect(page.get_by_role("img", name="Predicted against actual").locator("circle")).to_have_count(200)
    expect(page.get_by_role("columnheader", name=MARKUP)).to_be_visible()
    expect(page.locator("main img")).to_have_count(0)

    go(page, "Try it")
    page.get_by_label("size").fill("5")
    page.get_by_label(MARKUP).select_option(label="plain")
    expect(page.locator(".verdict b")).to_have_text(re.compile(r"^(80|80\.0\d+|79\.9\d+)$"))
    with page.expect_download() as download:
        page.get_by_role("button", name="Export").click()
    onnx.checker.check_model(download.value.path())


def test_a_survey_s_long_names_hide_no_control_and_no_count(studio, page):
    question, answers = "How likely are you to say yes? " * 6, ["Neither agree nor disagree at all", "Agree"]
    page.goto(str(studio.base_url))
    lines = [f"{question},label", *(f"{n},{answers[n > 99]}" for n in range(200))]
    choose_file(page, "survey.csv", "\n".join(lines).encode())
    page.set_viewport_size({"width": 360, "height": 2000})
    expect(page.get_by_label("Kind of How likely")).to_be_in_viewport(ratio=1)
    go(page, "Network")
    page.get_by_text("Linear", exact=True).click()
    train(page)
    go(page, "Results")
    expect(page.locator(".confusion .right").last).to_be_in_viewport(ratio=0.99)


def test_photos_with_live_curves_a_stop_and_a_comparison(studio, page, photo_zip):
    page.goto(str(studio.base_url))
    choose_file(page, "colours.zip", photo_zip({"red": (220, 30, 30), MARKUP: (30, 30, 220)}))
    expect(page.locator(".bars dt")).to_have_text([MARKUP, "red"])
    go(page, "Network")
    page.get_by_label("Epochs").fill("1000000")
    page.get_by_role("button", name="Train").click()
    expect(page.locator(".progress")).to_contain_text("validation accuracy")
    curve = page.locator(".curves polyline").first
    expect(curve).not_to_have_attribute("points", curve.get_attribute("points"))
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()

    go(page, "Network")
    page.get_by_label("Epochs").fill("10")
    train(page)
    expect(page.locator(".curves polyline")).to_have_count(4)
    page.get_by_role("button", name="Remove run 1").click()
    expect(page.locator(".curves polyline")).to_have_count(2)

    go(page, "Try it")
    Image.new("RGB", (40, 30), (20, 20, 240)).save(photo := io.BytesIO(), "JPEG")
    choose_file(page, "blue.jpg", photo.getvalue())
    expect(page.locator(".verdict b")).to_have_text(MARKUP)
    choose_file(page, "broken.jpg", b"no photo")
    expect(page.get_by_role("alert")).to_contain_text("broken.jpg")
    expect(page.locator(".verdict")).to_have_count(0)


def test_the_served_form_and_file_give_the_model_s_answers(churn, page, folder, row):
    page.goto(str(churn.base_url))
    page.get_by_label("age").fill("41")
    page.get_by_label("plan").select_option(label="plus")
    page.get_by_label("member").select_option(label="Yes")
    page.get_by_label("joined").fill("2023-05-17")
    (shares,) = churn.post("/predict", json={"rows": [row]}).json()["probabilities"]
    expect(page.locator(".verdict")).to_contain_text(f"{max(shares):.1%} probability")
    assert_fits_a_phone(page)

    page.get_by_text("CSV file").click()
    choose_file(page, "customers.csv", (folder / "customers.csv").read_bytes())
    expect(page.get_by_text("The first 100 of 120 rows")).to_be_visible()


def test_the_form_shows_bounds_and_reasons(serve, page):
    page.goto(str(serve(ns.train(prices(300), label="price", learner="linear").model).base_url))
    page.get_by_label("area").fill("190")
    expect(page.locator(".answer")).to_contain_text("90% likely from")
    expect(page.get_by_label("Reasons")).to_contain_text(re.compile(r"A typical row.*area\+2"))


def test_scores_and_several_numbers_are_never_called_probabilities(serve, linear, page):
    plain = linear(Schema("classify", 1, ("a", "b")), np.array([[1, 0]]))
    outputs = plain.predictor.program.outputs
    scoring = Predictor(
        {PREDICTION: outputs[PREDICTION], SCORES: outputs[PROBABILITIES]}, plain.predictor.arrays
    )
    models = {
        "Raw score": Model(replace(plain.schema, has_scores=True), scoring),
        "0.75": linear(Schema("regress", 1, target_count=2), np.array([[0.25, 0.75]])),
    }
    for text, model in models.items():
        page.goto(str(serve(model).base_url))
        page.get_by_label("Column 1").fill("1")
        expect(page.locator(".answer")).to_contain_text(text)
        expect(page.locator("main")).not_to_contain_text(re.compile("%|probab", re.IGNORECASE))


def test_a_file_from_excel_in_its_own_encoding_with_times_and_totals(studio, page):
    rows = "".join(f"{n % 24}:30;{150 + n % 40};{'früh' if n % 24 < 12 else 'spät'}\n" for n in range(300))
    page.goto(str(studio.base_url))
    choose_file(page, "alt.csv", f"Zeit;Größe;label\n{rows}Summe;50650;Summe\n".encode("cp1252"))
    expect(page.get_by_text("set Encoding to Western (Windows) or Unicode (UTF-16)")).to_be_visible()
    page.get_by_text("How the file is written", exact=True).click()
    page.get_by_label("Encoding").select_option(label="Western (Windows)")
    expect(page.get_by_text("left out 1 row of totals")).to_be_visible()
    go(page, "Train")
    train(page)
    go(page, "Try it")
    page.get_by_label("Zeit").fill("20:15")
    page.get_by_label("Größe").fill("1.8")
    expect(page.get_by_text("where training had 150 to 189")).to_be_visible()
